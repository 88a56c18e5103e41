#![no_main]

libfuzzer_sys::fuzz_target!(|input: &str| ampdb_sql::fuzz_sql(input));
