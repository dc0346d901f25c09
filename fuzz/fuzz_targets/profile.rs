#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    _ = profiler_analysis::fuzzing::profile(bytes);
});
