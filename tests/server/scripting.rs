//! Transactions, Lua and Functions.

use testkit::cmd;

use crate::bulk::*;
use crate::cache::*;

const LIBRARY: &str = "#!lua name=views
redis.register_function('fill', function(keys, args)
    local read = redis.call('CACHEASIDE.GET', keys[1], 'BLOCK', 600000)
    if read[1].ok ~= 'miss' then return read[1] end
    return redis.call('CACHEASIDE.SET', keys[1], args[1], 'TOKEN', read[3], 'TAG', args[2])
end)
redis.register_function{function_name = 'purge', flags = {'allow-oom'}, callback = function(_, args)
    return redis.call('CACHEASIDE.PURGE', 'TAG', args[1])
end}
redis.register_function{function_name = 'read', flags = {'no-writes'}, callback = function(keys, args)
    return redis.call(args[1], keys[1])
end}";

#[test]
fn functions_fill_and_purge_and_their_effects_replicate() {
    let (primary, mut c) = start();
    let replica = primary.start_replica();
    assert_eq!(c.run(cmd!("FUNCTION", "LOAD", LIBRARY)).text(), "views");
    c.run("FCALL fill 1 kept v a").ok();
    c.run("FCALL fill 1 purged v b").ok();
    assert_eq!(c.run("FCALL fill 1 kept v a").status(), "hit");
    c.lease("busy");
    assert_eq!(c.run("FCALL fill 1 busy v a").status(), "wait");
    c.run("FCALL purge 0 b").ok();

    replica.wait_for_sync(&primary);
    let mut r = replica.connect();
    r.run("FCALL_RO read 1 kept CACHEASIDE.PEEK").read().hit("v");
    r.run("FCALL_RO read 1 purged CACHEASIDE.PEEK").read().is("miss");
}

#[test]
fn a_read_only_script_may_peek_but_takes_no_lease() {
    let (_server, mut c) = start();
    c.run(cmd!("FUNCTION", "LOAD", LIBRARY)).text();
    assert_names(&c.run("FCALL_RO read 1 k CACHEASIDE.GET"), "write");
    let script = "return redis.call(ARGV[1], KEYS[1])";
    assert_names(&c.run(cmd!("EVAL_RO", script, 1, "k", "CACHEASIDE.GET")), "write");
    c.run(cmd!("EVAL_RO", script, 1, "k", "CACHEASIDE.PEEK")).read().is("miss");
    assert_eq!(c.keys(), 0);
}

#[test]
fn a_filter_is_built_and_asked_in_one_script() {
    let (_server, mut c) = start();
    let script = "
        local id = redis.call('CACHEASIDE.FILTER', 'BEGIN', 'user:', 1000)
        redis.call('CACHEASIDE.FILTER', 'ADD', id, 'user:1')
        redis.call('CACHEASIDE.FILTER', 'COMMIT', id, 'EX', 600)
        return {redis.call('CACHEASIDE.GET', KEYS[1]), redis.call('CACHEASIDE.GET', KEYS[2])}";
    let reads = c.run(cmd!("EVAL", script, 2, "user:1", "user:404")).reads();
    reads[0].miss();
    reads[1].is("hit");
}

#[test]
fn a_transaction_reaches_the_replica_and_the_aof_in_order() {
    let (mut primary, mut c) = start_with(format!("appendonly yes\n{TRUST}"));
    let replica = primary.start_replica();
    let replies = c.atomically(&[
        "CACHEASIDE.SET before v FORCE TAG t",
        "CACHEASIDE.PURGE TAG t",
        "CACHEASIDE.PURGE PREFIX bad*",
        "CACHEASIDE.SET after v FORCE TAG t",
        "CACHEASIDE.SET bad v FORCE",
    ]);
    assert!(replies[2].is_error());
    replica.wait_for_sync(&primary);
    primary.restart();
    for server in [&primary, &replica] {
        assert_eq!(server.connect().statuses("before after bad"), "miss hit hit");
    }
}

#[test]
fn a_discarded_or_aborted_transaction_does_nothing() {
    let (_server, mut c) = start();
    c.store("k v TAG t");
    c.at_once(&["MULTI", "CACHEASIDE.PURGE TAG t", "CACHEASIDE.GET cold", "DISCARD"]);
    let replies = c.pipeline(["MULTI", "CACHEASIDE.PURGE TAG t", "CACHEASIDE.SET k", "EXEC"]);
    assert_names(&replies[3], "EXECABORT");
    c.get("k").hit("v");
    c.lease("cold");
}
