//! Logins, TLS, the replies that are errors, and what `check` says of a server.

use std::fs;

use cacheaside_follow::source::Fault;
use testkit::{Port, Server, cmd, eventually};

use crate::script::{Database, RULES, cached, check_redis, redis_field, store};

#[track_caller]
pub fn fault(settings: &str) -> Fault {
    check_redis(settings).unwrap().faults.pop().expect("a fault")
}

#[test]
fn the_rights_that_check_asks_for_are_needed_and_enough() {
    let server = Server::start();
    let mut c = server.connect();
    c.run("ACL SETUSER follower on >p@ss/w#rd:%").ok();
    let settings = format!("redis = 'redis://follower:p@ss/w#rd:%@127.0.0.1:{}/3'", server.port());
    let mend = fault(&settings).mend.unwrap();
    for less in ["-cacheaside.follow", "-cacheaside.invalidate", "-cacheaside.purge", "resetkeys ~board:* ~shop:1*"] {
        c.run(format!("{mend} {less}")).ok();
        assert_eq!(fault(&settings).mend.unwrap(), mend, "{less}");
    }
    c.run(&mend).ok();

    let database = Database::default();
    let follower = database.start(&settings, RULES);
    let mut third = server.connect();
    third.run("SELECT 3").ok();
    store(&mut c, &["shop:1"]);
    store(&mut third, &["shop:1", "board:1"]);
    database.commit("shops", [1]);
    database.commit("members", [1]);
    follower.catch_up();
    assert_eq!(cached(&mut third, &["shop:1", "board:1"]), [""; 0]);
    assert_eq!(cached(&mut c, &["shop:1"]), ["shop:1"]);
}

#[test]
fn a_refused_invalidation_is_sent_again() {
    let (server, database) = (Server::start(), Database::default());
    let (follower, mut c) = (database.follow(&server), server.connect());
    for (command, table, key) in [("invalidate", "shops", "shop:1"), ("purge", "members", "board:1")] {
        store(&mut c, &[key]);
        c.run(format!("ACL SETUSER default -cacheaside.{command}")).ok();
        let errors = follower.metrics.errors.get();
        database.commit(table, [1]);
        eventually("the follower tries again", || follower.metrics.errors.get() > errors + 1);
        c.run("ACL SETUSER default +@all").ok();
        follower.catch_up();
        assert_eq!(cached(&mut c, &[key]), [""; 0]);
    }
}

#[test]
fn check_names_what_is_wrong_with_a_server() {
    let bare = Server::builder().without_module().start();
    assert!(fault(&redis_field(&bare)).problem.contains("has not loaded cacheaside"));

    let server = Server::start();
    let replica = server.start_replica();
    assert_eq!(fault(&redis_field(&replica)).mend.unwrap(), "name the primary");
    assert!(fault(&format!("redis = {:?}", [server.url(), bare.url()])).problem.contains("no cluster"));
    assert!(fault(&format!("redis = '{}/99'", server.url())).mend.unwrap().contains("database's number"));
    assert!(fault(&format!("{}\nsentinel = 'main'", redis_field(&server))).problem.contains("must list Sentinels"));

    server.connect().run("CONFIG SET requirepass right").ok();
    for login in ["", ":hunter2@", "nobody:hunter2@"] {
        let fault = fault(&format!("redis = 'redis://{login}127.0.0.1:{}'", server.port()));
        assert_eq!(fault.line, Some(2));
        assert!(fault.mend.as_ref().unwrap().contains("password") && !format!("{fault:?}").contains("hunter2"));
    }
    let closed = Port::reserve();
    assert!(check_redis(&format!("redis = 'redis://127.0.0.1:{}'", closed.number())).is_err());
}

#[test]
fn check_changes_nothing_and_notes_each_prefix_with_no_bound() {
    let server = Server::start();
    let mut c = server.connect();
    for (policies, unbounded) in [
        ("{}", &["board:", "shop:"][..]),
        (r#"{"shop:": {"ttl-ms": 5}, "s": {"max-lag-ms": 1000}, "board:1": {"max-lag-ms": 1000}}"#, &["board:"]),
        (r#"{"": {"max-lag-ms": 1000}}"#, &[]),
    ] {
        c.run(cmd!("CONFIG", "SET", "cacheaside.policies", policies)).ok();
        let findings = check_redis(&redis_field(&server)).unwrap();
        assert_eq!(findings.faults, []);
        assert_eq!(Vec::from_iter(findings.notes.iter().map(|note| note.split('"').nth(1).unwrap())), unbounded);
    }
    assert_eq!(c.info("persistence").int("rdb_changes_since_last_save"), 0);
}

#[test]
fn a_key_of_another_type_is_left_alone() {
    let (server, database) = (Server::start(), Database::default());
    let (follower, mut c) = (database.follow(&server), server.connect());
    c.run("SET shop:1 plain").ok();
    store(&mut c, &["shop:2"]);
    database.commit("shops", [1, 2]);
    follower.catch_up();
    assert_eq!((c.run("GET shop:1").text(), cached(&mut c, &["shop:2"])), ("plain".into(), vec![]));
    assert_eq!((follower.metrics.wrong_types.get(), follower.metrics.errors.get()), (1, 0));
}

#[test]
fn versions_are_sent_and_a_full_server_is_still_invalidated() {
    let (server, database) = (Server::start(), Database::default());
    let follower = database.start(&redis_field(&server), "tables.shops = {keys = 'shop:{id}', version = 'v'}");
    let mut c = server.connect();
    c.run("CACHEASIDE.SET shop:5 new VERSION 5").ok();
    c.run("CACHEASIDE.SET shop:6 old VERSION 5").ok();
    c.run("CONFIG SET maxmemory 1").ok();
    database.commit("shops", [5, 6, 7]);
    follower.catch_up();
    assert_eq!(cached(&mut c, &["shop:5", "shop:6"]), ["shop:5"]);
    assert_eq!((follower.metrics.versions_dropped.get(), follower.metrics.errors.get()), (1, 0));
}

#[test]
fn a_silent_server_times_out() {
    let (server, database) = (Server::start(), Database::default());
    let follower = database.follow(&server);
    server.signal(testkit::SIGSTOP);
    eventually("the session ends", || follower.metrics.errors.get() > 0);
    server.signal(testkit::SIGCONT);
    follower.catch_up();
    assert_eq!(follower.metrics.gaps.get(), 1);
}

#[test]
fn tls_checks_the_server_and_shows_a_certificate() {
    let (directory, port) = (tempfile::tempdir().unwrap(), Port::reserve());
    let [(cert, key), (stranger, _)] = ["own", "stranger"].map(|name| {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let [cert, key] = ["crt", "key"].map(|ending| directory.path().join(name).with_extension(ending));
        fs::write(&cert, made.cert.pem()).unwrap();
        fs::write(&key, made.signing_key.serialize_pem()).unwrap();
        (cert, key)
    });
    let port = port.number();
    let lines = format!("tls-port {port}\ntls-cert-file {cert:?}\ntls-key-file {key:?}\ntls-ca-cert-file {cert:?}");
    let server = Server::builder().config(lines).start();
    let settings = |ca| {
        format!("redis = 'rediss://127.0.0.1:{port}'\nredis-ca = {ca:?}\nredis-cert = {cert:?}\nredis-key = {key:?}")
    };
    assert!(fault(&settings(&stranger)).mend.unwrap().contains("redis-ca"));

    let (database, mut c) = (Database::default(), server.connect());
    let follower = database.start(&settings(&cert), RULES);
    store(&mut c, &["shop:1", "shop:20000"]);
    database.commit("shops", 0..10_000);
    follower.catch_up();
    assert_eq!(cached(&mut c, &["shop:1", "shop:20000"]), ["shop:20000"]);
}
