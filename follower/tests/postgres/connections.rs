//! TLS, and the ways to log in.

use followkit::follower::Follower;
use followkit::postgres::PASSWORD;

use crate::world::{SHOPS, World};

#[test]
fn sslmode_means_what_it_does_to_libpq() {
    let mut w = World::new();
    let plain = Follower::check(w.rules_at(&format!("{}?sslmode=require", w.db.url()), SHOPS));
    assert!(plain.output.contains("does not offer TLS"), "{plain:?}");
    let unknown = Follower::check(w.rules_at(&format!("{}_nope", w.db.url()), SHOPS));
    assert!(unknown.code == Some(1) && unknown.output.contains("line 1: "), "{unknown:?}");
    let (right, wrong) = (w.db.require_tls(), w.db.dir().join("wrong.pem"));
    std::fs::write(&wrong, followkit::postgres::certificates().authority).unwrap();
    let (right, wrong) = (right.display(), wrong.display());
    let url = |host: &str, query: &str| format!("{}?{query}", w.db.url().replace("127.0.0.1", host));
    for (host, query, works) in [
        ("127.0.0.1", String::new(), true),
        ("127.0.0.1", "sslmode=disable".into(), false),
        ("127.0.0.1", "sslmode=require".into(), true),
        ("127.0.0.1", format!("sslmode=require&sslrootcert={wrong}"), false),
        ("localhost", format!("sslmode=verify-ca&sslrootcert={right}"), true),
        ("localhost", format!("sslmode=verify-full&sslrootcert={right}"), false),
        ("127.0.0.1", "sslmode=verify-full".into(), false),
    ] {
        let exit = Follower::check(w.rules_at(&url(host, &query), SHOPS));
        assert_eq!(exit.code, Some(i32::from(!works)), "{host} {query}: {exit:?}");
        assert!(!exit.output.contains(PASSWORD));
    }
    let f = Follower::start(w.rules_at(&url("127.0.0.1", &format!("sslmode=verify-full&sslrootcert={right}")), SHOPS));
    let update = || _ = w.db.value("UPDATE shops SET name = 'new' WHERE id = 1");
    w.expect_of(&f, "an update", update, &["shop:1"], &["shop:2"]);
}

#[test]
fn each_kind_of_password_logs_in_and_none_is_printed() {
    let mut w = World::new();
    // SASLprep turns the ligature into two letters.
    for (method, stored) in [("scram-sha-256", "scram-sha-256"), ("md5", "md5"), ("password", "md5")] {
        w.db.value(&format!("SET password_encryption = '{stored}'; ALTER ROLE cache PASSWORD 'ﬁ@s3cret'"));
        w.db.write("pg_hba.conf", &format!("host all postgres 127.0.0.1/32 trust\nlocal all all {method}\n"));
        w.db.restart();
        for (password, code) in [("%EF%AC%81%40s3cret", 0), ("wrong-s3cret", 1)] {
            let url = format!("{}?host={}", w.db.url().replace(PASSWORD, password), w.db.dir().display());
            let exit = Follower::check(w.rules_at(&url, SHOPS));
            assert!(exit.code == Some(code) && !exit.output.contains("s3cret"), "{method}: {exit:?}");
        }
    }
}
