//! Any text as `cacheaside.policies`: a one-line error, or policies that can replace others under a running load.

#![no_main]

use cacheaside::cache::PolicySet;
use cacheaside_fuzz::{Bench, assert_fit_to_send};

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let policies = match PolicySet::parse(text) {
        Ok(policies) => policies,
        Err(error) => return assert_fit_to_send(&error),
    };
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let is_object = serde_json::from_slice(text).is_ok_and(|json: serde_json::Value| json.is_object());
    assert!(is_object || text.trim_ascii().is_empty());

    let mut bench = Bench::default();
    bench.run(b"GET");
    bench.cache.set_policies(&policies);
    bench.run(b"SET value TOKEN $;GET RELOAD;EXTEND $;FAIL $;SLEEP 3600000;GET;SETNULL TOKEN $;GET RELOAD");
    bench.cache.stats(b"", bench.now).to_json();
    bench.cache.set_policies(&PolicySet::parse(b"{}").expect("no policies"));
    bench.run(b"INSPECT;SET value TOKEN $;GET");
});
