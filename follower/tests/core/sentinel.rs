//! A primary that Sentinels choose.

use std::time::{Duration, Instant};

use followkit::filter::built;
use testkit::{Port, SIGSTOP, Server, eventually};

use crate::filters::{FILTERED, expect_exactly, with_shops};
use crate::one_server::fault;
use crate::script::{Database, RULES, cached, store};

fn sentinel(primary: &Server, lines: &str) -> Server {
    let watch =
        format!("sentinel monitor main 127.0.0.1 {} 1\nsentinel down-after-milliseconds main 60000", primary.port());
    Server::builder().without_module().config(watch).config(lines).args(["--sentinel"]).start()
}

#[test]
fn a_switch_is_followed_though_the_old_primary_and_a_sentinel_are_frozen() {
    let primary = Server::start();
    let replica = primary.start_replica();
    let sentinels = [(); 2].map(|()| sentinel(&primary, ""));
    let closed = Port::reserve();
    let urls = [format!("redis://127.0.0.1:{}", closed.number()), sentinels[0].url(), sentinels[1].url()];
    let database = Database::default();
    let follower = database.start(&format!("redis = {urls:?}\nsentinel = 'main'"), RULES);
    store(&mut primary.connect(), &["shop:1", "shop:2"]);
    replica.wait_for_sync(&primary);
    let mut chooser = sentinels[1].connect();
    eventually("the Sentinel knows the replica", || {
        chooser
            .run("SENTINEL REPLICAS main")
            .items()
            .iter()
            .any(|known| known.map()["master-link-status"].text() == "ok")
    });

    sentinels[0].signal(SIGSTOP);
    primary.signal(SIGSTOP);
    database.commit("shops", [1]);
    eventually("the failover starts", || !chooser.run("SENTINEL FAILOVER main").is_error());
    eventually("the Sentinel names the replica", || {
        chooser.run("SENTINEL GET-MASTER-ADDR-BY-NAME main").items()[1].text() == replica.port().to_string()
    });
    let (switched, mut c) = (Instant::now(), replica.connect());
    eventually("the new primary is invalidated", || cached(&mut c, &["shop:1", "shop:2"]) == ["shop:2"]);
    eprintln!("followed after {:?}", switched.elapsed());
    assert!(switched.elapsed() < Duration::from_secs(3), "it waited for a time-out");
    follower.catch_up();
    assert_eq!(follower.metrics.gaps.get(), 1);
}

#[test]
fn the_new_primary_gets_a_filter() {
    let primary = Server::start();
    let (replica, sentinel, database) = (primary.start_replica(), sentinel(&primary, ""), with_shops(0..100));
    let follower = database.start(&format!("redis = '{}'\nsentinel = 'main'", sentinel.url()), FILTERED);
    built(&mut primary.connect(), "shop:", None);
    replica.wait_for_sync(&primary);
    let mut chooser = sentinel.connect();
    eventually("the failover starts", || !chooser.run("SENTINEL FAILOVER main").is_error());
    // These are invalidated on the old primary, which still takes writes.
    database.commit("shops", 100..200);
    // The promotion closes its clients' connections.
    eventually("the Sentinel names the replica", || {
        chooser.run("SENTINEL GET-MASTER-ADDR-BY-NAME main").items()[1].text() == replica.port().to_string()
    });
    let mut c = replica.connect();
    built(&mut c, "shop:", None);
    database.commit("shops", 200..300);
    follower.catch_up();
    expect_exactly(&mut c, 0..300);
}

#[test]
fn sentinels_have_a_login_of_their_own() {
    let primary = Server::builder().config("requirepass data").start();
    let sentinel = sentinel(&primary, "sentinel auth-pass main data\nrequirepass watch");
    let place = format!("127.0.0.1:{}", sentinel.port());
    let settings = format!("redis = 'redis://:data@{place}/2'\nsentinel = 'main'");
    assert!(fault(&settings).mend.unwrap().contains("sentinel-password"));
    assert!(fault(&format!("redis = 'redis://:watch@{place}'")).problem.contains("is a Sentinel"));
    let settings = format!("{settings}\nsentinel-password = 'watch'");
    assert!(fault(&settings.replace("main", "mian")).problem.contains("that know \"mian\""));

    let _follower = Database::default().start(&settings, RULES);
    let mut c = primary.connect();
    c.run("AUTH data").ok();
    c.run("SELECT 2").ok();
    assert_eq!(c.run("CACHEASIDE.FOLLOW LIST").items().len(), 1);
}
