//! A watcher, and the thread that polls it.

use std::{
    sync::{
        Arc, Mutex, MutexGuard, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use redis::Connection;

use super::copies::{Copies, News};
use crate::{peers::build, wire::call};

#[derive(Default)]
struct Shared {
    copies: Mutex<Copies>,
    failure: OnceLock<anyhow::Error>,
    dropped: AtomicBool,
}

/// Dropping it closes it, once the poll that is under way has been answered.
pub struct Watcher {
    pub id: String,
    shared: Arc<Shared>,
}

impl Watcher {
    pub fn open(mut connection: Connection) -> Result<Self> {
        let id: String = call(&mut connection, "CACHEASIDE.NEAR OPEN")?;
        let watcher = Self { id: id.clone(), shared: Arc::default() };
        let shared = watcher.shared.clone();
        thread::spawn(move || poll(&mut connection, &id, &shared).map_err(|error| shared.failure.set(error)));
        Ok(watcher)
    }

    /// Fails if a poll has.
    pub fn check(&self) -> Result<()> {
        match self.shared.failure.get() {
            Some(error) => bail!("a watcher failed: {error}"),
            None => Ok(()),
        }
    }

    pub(super) fn copies(&self) -> Result<MutexGuard<'_, Copies>> {
        self.check()?;
        Ok(self.shared.copies.lock().unwrap())
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.shared.dropped.store(true, Relaxed);
    }
}

fn poll(connection: &mut Connection, id: &str, shared: &Shared) -> Result<()> {
    let mut applied = 0_u64;
    while !shared.dropped.load(Relaxed) {
        let sent = Instant::now();
        let (lease, all, keys, tags, prefixes) = build("CACHEASIDE.NEAR", ("POLL", id, applied)).query(connection)?;
        let news = News { all, keys, tags, prefixes };
        shared.copies.lock().unwrap().apply(&news, sent + Duration::from_millis(lease));
        applied += 1;
    }
    Ok(build("CACHEASIDE.NEAR", ("CLOSE", id)).exec(connection)?)
}
