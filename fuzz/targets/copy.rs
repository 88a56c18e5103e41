#![no_main]

libfuzzer_sys::fuzz_target!(
    // Arrow's reader panics at some metadata, and the server catches that. Any other panic still aborts.
    init: std::panic::set_hook(Box::new(|_| ())),
    |input: &[u8]| if let Err(panic) = std::panic::catch_unwind(|| ampdb_server::fuzz_copy(input)) {
        eprintln!("panicked: {:?} {:?}", panic.downcast_ref::<String>(), panic.downcast_ref::<&str>());
        std::process::abort();
    }
);
