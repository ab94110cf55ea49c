#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| costscope_fuzz::recording(bytes));

libfuzzer_sys::fuzz_mutator!(|bytes: &mut [u8], len: usize, most: usize, seed: u32| {
    const ROOM_TO_GROW: usize = 16;
    let change = |payload: &mut Vec<u8>| {
        let len = payload.len();
        if seed.is_multiple_of(2) {
            // Makes a packed number huge, and leaves those after it in step.
            let at = crc32fast::hash(&seed.to_le_bytes()) as usize % len.max(1);
            let padding = [4, 7, 8, 9][seed as usize / 2 % 4];
            payload.splice(at..at, std::iter::repeat_n(0xff, padding));
        } else {
            payload.resize(len + ROOM_TO_GROW, 0);
            let len = libfuzzer_sys::fuzzer_mutate(payload, len, len + ROOM_TO_GROW);
            payload.truncate(len);
        }
    };
    let changed = costscope_fuzz::change_a_frame(&bytes[..len], seed as usize / 16, change);
    match changed.filter(|changed| seed % 16 != 1 && changed.len() <= most) {
        Some(changed) => {
            bytes[..changed.len()].copy_from_slice(&changed);
            changed.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(bytes, len, most),
    }
});
