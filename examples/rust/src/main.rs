//! Puts the loop in `cache.rs` through its cases, and panics if one goes wrong.

mod cache;

use std::sync::atomic::{AtomicU8, Ordering};
use std::time::{Duration, UNIX_EPOCH};
use std::{env, thread};

use cache::{Error, Reply, get};
use redis::{Client, RedisResult, cmd};

type Row = Result<Option<Vec<u8>>, &'static str>;

fn row(byte: u8) -> Row {
    Ok(Some(vec![byte]))
}

fn broken() -> Row {
    Err("the source failed")
}

fn main() -> RedisResult<()> {
    let client = Client::open(env::var("REDIS_URL").unwrap_or("redis://127.0.0.1:6379".into()))?;
    let redis = &mut client.get_connection()?;
    let run = UNIX_EPOCH.elapsed().expect("a clock past 1970").as_nanos();
    let [hot, absent, raced, failing, refused] =
        &["hot", "absent", "raced", "failing", "refused"].map(|name| format!("example:{run}:{name}"));

    let loads = AtomicU8::new(0);
    let slow = || {
        thread::sleep(Duration::from_millis(100));
        row(loads.fetch_add(1, Ordering::Relaxed))
    };
    thread::scope(|scope| {
        for _ in 0..50 {
            let mut own = client.get_connection()?;
            scope.spawn(move || assert_eq!(get(&mut own, hot, slow), Ok(Some(vec![0]))));
        }
        RedisResult::Ok(())
    })?;

    assert_eq!(get(redis, absent, || Row::Ok(None)), Ok(None));
    assert_eq!(get(redis, absent, broken), Ok(None));

    let mut writer = client.get_connection()?;
    let overtaken = || {
        let invalidated = cmd("CACHEASIDE.INVALIDATE").arg(raced).query(&mut writer);
        assert_eq!(invalidated, Ok(1));
        row(1)
    };
    assert_eq!(get(redis, raced, overtaken), Ok(Some(vec![1])));
    assert_eq!(get(redis, raced, || row(2)), Ok(Some(vec![2])));

    assert_eq!(get(redis, failing, broken), Err(Error::Load("the source failed")));
    let (status, ..): Reply = cmd("CACHEASIDE.PEEK").arg(failing).query(redis)?;
    assert_eq!(status, "miss");

    let (_, _, token, ..): Reply = cmd("CACHEASIDE.GET").arg(refused).query(redis)?;
    cmd("CACHEASIDE.FAIL").arg((refused, token, "BACKOFF", 60_000)).exec(redis)?;
    assert_eq!(get(redis, refused, broken), Err(Error::Unavailable));

    println!("redis-rs: ok");
    Ok(())
}
