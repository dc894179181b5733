#![no_main]

use argoboot::helm::Chart;

// The input is the tar itself, since the fuzzer would rarely get past gzip's checksum.
libfuzzer_sys::fuzz_target!(|tar: &[u8]| {
    let mut packed = Vec::new();
    std::io::copy(&mut flate2::read::GzEncoder::new(tar, flate2::Compression::none()), &mut packed).unwrap();
    for files in [tar, &packed].into_iter().filter_map(|bytes| Chart::unpack(bytes).ok()) {
        assert!(files.keys().all(|path| !path.starts_with('/') && !path.split('/').any(|part| part == "..")));
        drop(Chart::load(files));
    }
});
