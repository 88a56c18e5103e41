#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| ampdb_storage::fuzz_page(input));
