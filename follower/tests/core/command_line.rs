//! The binary, as far as it goes with no database.

use followkit::follower::Follower;
use testkit::{Port, Server, eventually};

use crate::script::RULES;

/// Nothing listens at the source's port.
fn file(scheme: &str, closed: &Port, redis: &str) -> String {
    format!("source = '{scheme}://cache:hunter2@127.0.0.1:{}/shop'\nredis = '{redis}'\n{RULES}", closed.number())
}

#[test]
fn a_mistake_in_the_file_ends_run_and_check_alike() {
    let text = "source = 'mysql://cache:hunter2@127.0.0.1/shop'\n[tables.shops]\nkey = 'shop:{id}'";
    for exit in [Follower::check(text), Follower::spawn(text).wait()] {
        assert_eq!(
            (exit.code, &*exit.output),
            (Some(1), "rules.toml: line 3: `key` is not a field\n    write `keys`\n")
        );
    }
}

#[test]
fn check_takes_passwords_from_the_environment_and_tells_an_outage_from_a_fault() {
    let (server, closed) = (Server::builder().config("requirepass p@%41/").start(), Port::reserve());
    let text = file("mysql", &closed, "redis://:${PASSWORD}@127.0.0.1:${PORT}");
    for (password, code, words) in
        [("p@%41/\n", 3, "note: no `max-lag-ms` covers \"shop:\""), ("hunter2", 1, "line 2: ")]
    {
        let exit = Follower::builder(&text).env("PASSWORD", password).env("PORT", server.port().to_string()).check();
        assert!(exit.code == Some(code) && exit.output.contains(words) && !exit.output.contains("hunter2"), "{exit:?}");
    }
}

#[test]
fn it_serves_metrics_through_an_outage_and_stops_on_a_signal() {
    let (server, closed) = (Server::start(), Port::reserve());
    for (scheme, signal) in [("mysql", libc::SIGTERM), ("postgres", libc::SIGINT)] {
        let text = file(scheme, &closed, &server.url());
        let mut follower = Follower::builder(text).env("CACHEASIDE_LOG", "trace").env("RUST_LOG", "trace").spawn();
        eventually("it tries again", || follower.metric("errors_total") >= 4.0);
        assert!(follower.metric("lag_seconds") > 0.1 && follower.metric("following") == 0.0);
        assert!(follower.get("/").unwrap().starts_with("HTTP/1.1 404"));

        let page = follower.get("/metrics").unwrap();
        let words =
            include_str!("../../../monitoring/follower_alerts.yml").split(|c: char| !c.is_alphanumeric() && c != '_');
        let used = Vec::from_iter(words.filter(|word| word.starts_with("cacheaside_follow_")));
        assert!(!used.is_empty() && used.iter().all(|name| page.contains(&format!("\n{name}{{name=\"default\"}} "))));

        follower.signal(signal);
        let exit = follower.wait();
        assert!(exit.code == Some(0) && !exit.output.contains("hunter2"), "{exit:?}");
        assert!(exit.output.matches("Trying again").count() < 4, "{exit:?}");
    }
}

#[test]
fn a_mistake_in_the_source_is_a_fault_with_its_line_and_no_password() {
    let (server, closed) = (Server::start(), Port::reserve());
    let place = format!("127.0.0.1:{}/shop", closed.number());
    for (source, words) in [
        (format!("mysql://${{LOGIN}}@{place}"), "no password"),
        ("mysql://${REST}".into(), "both a login and a host"),
        (format!("mysql://{place}"), "no user"),
        (format!("postgres://{place}"), "no user"),
        (format!("mysql://cache@{place}?hunter2=1"), "unknown option"),
        (format!("postgres://cache@{place}?hunter2=1"), "unknown option"),
        (format!("mysql://cache@{place}?useSSL=true"), "unknown option `useSSL`"),
        (format!("postgres://cache@{place}?connect_timeout=1"), "unknown option `connect_timeout`"),
        (format!("postgres://cache@{place}?password=a&rest=b"), "unknown option: "),
        (format!("mysql://cache@{place}?ssl-ca=no.pem"), "no.pem"),
        (format!("postgres://cache@{place}?sslrootcert=no.pem"), "no.pem"),
    ] {
        let text = format!("redis = '{}'\nsource = '{source}'\n{RULES}", server.url());
        let follower =
            Follower::builder(text).env("LOGIN", "cache:hunter2").env("REST", format!("cache:hunter2@{place}"));
        for exit in [follower.clone().check(), follower.spawn().wait()] {
            assert!(
                exit.code == Some(1) && exit.output.contains("line 2: ") && exit.output.contains(words),
                "{exit:?}"
            );
            assert!(!exit.output.contains("hunter2"), "{exit:?}");
        }
    }
}
