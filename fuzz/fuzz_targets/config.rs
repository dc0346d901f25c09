#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    _ = profiler_daemon::config::Config::parse(text);
});
