//! Lag and counts, for Prometheus.

use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4};
use std::sync::atomic::AtomicU64;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::{StreamExt, stream};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use crate::rules::Changes;

pub const DEFAULT_ADDRESS: SocketAddr = SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::LOCALHOST, 9739));

const SCRAPES: usize = 16;
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(5);
const REQUEST_BYTES: u64 = 16 * 1024;

#[derive(Clone, Default)]
pub struct Metrics {
    pub following: Gauge,
    pub standby: Gauge,
    pub faults: Gauge,
    pub caught_up: Gauge<f64, AtomicU64>,
    lag: Gauge<f64, AtomicU64>,
    pub rows: Counter,
    pub keys: Counter,
    pub tags: Counter,
    pub doubts: Counter,
    pub gaps: Counter,
    pub errors: Counter,
    pub wrong_types: Counter,
    pub versions_dropped: Counter,
    pub filters: Gauge,
    pub filters_answering: Gauge,
    pub filter_builds: Counter,
    pub filter_failures: Counter,
    pub filter_keys: Counter,
}

impl Metrics {
    pub fn count(&self, applied: &Changes) {
        self.rows.inc_by(applied.rows());
        self.keys.inc_by(applied.keys().count() as u64);
        self.tags.inc_by(applied.tags().count() as u64);
        self.doubts.inc_by(applied.doubts().len() as u64);
    }

    pub fn caught_up_to(&self, time: SystemTime) {
        self.caught_up.set(seconds(time));
    }

    /// Answers scrapes, for ever.
    pub async fn serve(self, listener: TcpListener, name: String) {
        let (registry, started) = (self.registry(name), seconds(SystemTime::now()));
        let page = || {
            let behind = seconds(SystemTime::now()) - self.caught_up.get().max(started);
            self.lag.set(if self.standby.get() == 1 { 0.0 } else { behind.max(0.0) });
            let mut page = String::new();
            prometheus_client::encoding::text::encode(&mut page, &registry).expect("writing to memory");
            page
        };
        let connections = stream::repeat(()).then(|()| listener.accept());
        let answers = connections.for_each_concurrent(SCRAPES, async |connection| match connection {
            Ok((stream, _)) => _ = timeout(SCRAPE_TIMEOUT, answer(stream, &page)).await,
            Err(_) => sleep(SCRAPE_TIMEOUT).await,
        });
        answers.await;
    }

    fn registry(&self, name: String) -> Registry {
        let mut registry =
            Registry::with_prefix_and_labels("cacheaside_follow", [("name".into(), name.into())].into_iter());
        for (name, help, gauge) in [
            ("lag_seconds", "How far behind the database the cache may be; 0 on a standby", &self.lag),
            ("caught_up_timestamp_seconds", "Every commit before this time has been applied", &self.caught_up),
        ] {
            registry.register(name, help, gauge.clone());
        }
        for (name, help, gauge) in [
            ("following", "1 while it reads the log", &self.following),
            ("standby", "1 while another follower is at work", &self.standby),
            ("faults", "Faults in the database's last check", &self.faults),
            ("filters", "Filters that the rules ask for", &self.filters),
            ("filters_answering", "Filters that answer for every slot; 0 on a standby", &self.filters_answering),
        ] {
            registry.register(name, help, gauge.clone());
        }
        for (name, help, counter) in [
            ("rows", "Changed rows", &self.rows),
            ("keys", "Keys invalidated", &self.keys),
            ("tags", "Tags purged", &self.tags),
            ("doubts", "Purges for a table whose changed rows could not be named", &self.doubts),
            ("gaps", "Purges of every prefix, for want of a checkpoint to resume from", &self.gaps),
            ("errors", "Errors after which it connected again", &self.errors),
            ("wrong_types", "Keys that held another type", &self.wrong_types),
            ("versions_dropped", "Versions that Redis had no memory to remember", &self.versions_dropped),
            ("filter_builds", "Scans whose filters were committed", &self.filter_builds),
            ("filter_failures", "Builds of filters that failed or were spoilt", &self.filter_failures),
            ("filter_keys", "Keys in the scans whose filters were committed", &self.filter_keys),
        ] {
            registry.register(name, help, counter.clone());
        }
        registry
    }
}

fn seconds(time: SystemTime) -> f64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64()
}

async fn answer(mut stream: TcpStream, page: impl Fn() -> String) -> std::io::Result<()> {
    let mut lines = BufReader::new((&mut stream).take(REQUEST_BYTES)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}
    let (status, kind, body) = match request.split([' ', '?']).collect::<Vec<_>>()[..] {
        ["GET", "/metrics", ..] => ("200 OK", "application/openmetrics-text; version=1.0.0; charset=utf-8", page()),
        _ => ("404 Not Found", "text/plain", "Try /metrics\n".into()),
    };
    let head =
        format!("HTTP/1.1 {status}\r\nContent-Type: {kind}\r\nContent-Length: {}\r\nConnection: close", body.len());
    stream.write_all(format!("{head}\r\n\r\n{body}").as_bytes()).await
}
