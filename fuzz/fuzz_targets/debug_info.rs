#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    _ = profiler_fuzz::code::debug_info(bytes);
});
