//! The harness itself: the other tests mean nothing if it hides a crash.

use testkit::{Protocol, Server, cmd};

#[test]
fn a_server_restarts_with_its_data_and_feeds_a_replica() {
    let plain = Server::builder().without_module();
    let mut primary = plain.clone().config("appendonly yes").start();
    primary.connect().run(cmd!("SET", "k", b"\0\xff")).ok();
    primary.restart();
    let replica = plain.start();
    replica.replicate(&primary);
    for protocol in Protocol::BOTH {
        let mut c = replica.connect_with(protocol);
        assert_eq!(c.run("GET k").bulk().unwrap(), b"\0\xff");
        assert!(c.run("SET k v").error().starts_with("READONLY"));
    }
}

#[test]
#[should_panic(expected = "crashed")]
fn a_crash_fails_the_test() {
    let server = Server::builder().without_module().start();
    assert!(server.connect().try_run("DEBUG PANIC").is_err());
}
