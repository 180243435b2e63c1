#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    hm_proto::sim::fuzz::feed(bytes);
});
