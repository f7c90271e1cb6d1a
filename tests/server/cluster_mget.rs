//! MGET in a cluster. The module checks a batch's slots itself.

use testkit::{Cluster, slot};

use crate::cache::*;

#[test]
fn a_batch_is_redirected_or_refused_as_a_native_one_is() {
    let cluster = Cluster::start(2, 0);
    let from = cluster.owner(slot("{a}"));
    let (mut source, mut target) = (cluster.connect(from), cluster.connect(1 - from));
    assert_names(&target.call("MGET", "2 {a}1 {a}2"), "MOVED");
    assert_names(&source.call("MGET", "2 {a}1 {b}1"), "CROSSSLOT");

    source.store("{a}here v");
    source.store("{a}also v");
    assert_eq!(source.mget("2 {a}here {a}also").len(), 2);
    let migration = cluster.begin_migration(slot("{a}"), 1 - from);
    // A lease on the missing key would make it on the node that it may have left.
    let refusal = source.call("MGET", "2 {a}here {a}gone").error();
    assert!(refusal.starts_with("TRYAGAIN") || refusal.starts_with("ASK"), "{refusal}");
    assert_eq!(source.run("DBSIZE").int(), 2);
    assert_eq!(source.mget("2 {a}here {a}also").len(), 2);

    cluster.finish_migration(migration);
    let reads = target.mget("2 {a}here {a}gone");
    assert_eq!([&reads[0].status, &reads[1].status], ["stale", "miss"]);
}
