#![no_main]

libfuzzer_sys::fuzz_target!(init: costscope_fuzz::build_programs(), |bytes: &[u8]| costscope_fuzz::descriptions(bytes));
