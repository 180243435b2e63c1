#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    hm_sim::fuzz::feed(bytes);
});
