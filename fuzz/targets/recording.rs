#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| costscope_fuzz::recording(bytes));

libfuzzer_sys::fuzz_mutator!(|bytes: &mut [u8], len: usize, most: usize, seed: u32| {
    const ROOM_TO_GROW: usize = 16;
    let change = |payload: &mut Vec<u8>| {
        let len = payload.len();
        // A table starts with its length, so most changes must keep that.
        payload.resize(if seed % 4 == 0 { len + ROOM_TO_GROW } else { len.max(1) }, 0);
        let room = payload.len();
        let len = libfuzzer_sys::fuzzer_mutate(payload, len, room);
        payload.truncate(len);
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
