//! Commands with any arguments: a one-line error, or an entry that can be saved and loaded.

#![no_main]

use cacheaside_fuzz::Bench;

libfuzzer_sys::fuzz_target!(|script: &[u8]| Bench::default().run(script));
