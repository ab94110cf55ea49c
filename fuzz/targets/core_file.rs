#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| costscope_fuzz::core_file(bytes));
