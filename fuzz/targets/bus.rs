//! Any bytes from the cluster bus: ignored, or exactly the encoding of a message that can be acted on.

#![no_main]

use cacheaside::cache::cluster::messages::Message;
use cacheaside::cache::cluster::topology::Topology;
use cacheaside_fuzz::Bench;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let nodes = String::from_utf8_lossy(bytes);
    let topology = Topology::parse(&nodes);
    assert!(topology.other_primaries.len() <= nodes.matches("master").count());
    let mut bench = Bench::default();
    bench.cache.saw_topology(&topology, true, bench.now);

    let Some(message) = Message::decode(bytes) else { return };
    assert_eq!(message.encode(), bytes);
    if let Message::Purge(_, purge) = message {
        bench.run(b"SET value VERSION 1 TAG a;GET RELOAD");
        bench.cache.purge(&purge, bench.now);
        bench.run(b"INSPECT;SET value TOKEN $ VERSION 2 TAG b;GET");
    }
});
