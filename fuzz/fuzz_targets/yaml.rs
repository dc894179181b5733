#![no_main]

use argoboot::yaml::{Dialect, Numbers, emit, parse_value};

libfuzzer_sys::fuzz_target!(|text: &str| {
    for value in [Numbers::Float, Numbers::Integer].into_iter().filter_map(|numbers| parse_value(text, numbers).ok()) {
        for dialect in [Dialect::Folded, Dialect::Unfolded, Dialect::Pretty] {
            drop(parse_value(&emit(&value, dialect), Numbers::Integer));
        }
    }
});
