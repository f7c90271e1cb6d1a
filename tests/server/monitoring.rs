//! The script and the alert rules in monitoring/.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Child, Command, Stdio};

use testkit::{Conn, Port, Server, cmd, eventually_some};

use crate::cache::*;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/monitoring/cacheaside.lua");
const RULES: &str = include_str!("../../monitoring/alerts.yml");

fn run_script(c: &mut Conn) -> BTreeMap<String, u64> {
    c.run(cmd!("EVAL", std::fs::read(SCRIPT).unwrap(), 0)).to()
}

#[test]
fn the_script_reports_from_a_server_in_trouble() {
    let (primary, mut c) = start();
    let replica = primary.start_replica();
    c.lease("k");
    assert_eq!(run_script(&mut replica.connect())["cacheaside_loaded"], 1);
    c.run("CONFIG SET maxmemory 1").ok();
    c.run(format!("CLIENT PAUSE {LONG} WRITE")).ok();
    assert_eq!(run_script(&mut c)["cacheaside_reads_miss"], 1);
}

#[test]
fn the_script_reports_a_missing_module() {
    let server = Server::builder().without_module().start();
    assert_eq!(run_script(&mut server.connect()), [("cacheaside_loaded".into(), 0)].into());
}

struct Exporter {
    child: Child,
    port: Port,
}

impl Exporter {
    fn start(server: &Server) -> Self {
        let port = Port::reserve();
        let listen = format!("127.0.0.1:{}", port.number());
        let child = Command::new("prometheus-redis-exporter")
            .args(["-script", SCRIPT, "-redis.addr", &server.url(), "-web.listen-address", &listen])
            .stderr(Stdio::null())
            .spawn()
            .expect("starting prometheus-redis-exporter");
        Self { child, port }
    }

    /// Each series, labels included, and its value.
    fn scrape(&self) -> BTreeMap<String, f64> {
        let address = (Ipv4Addr::LOCALHOST, self.port.number());
        let mut http = eventually_some("the exporter listens", || TcpStream::connect(address).ok());
        http.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
        let mut page = String::new();
        http.read_to_string(&mut page).unwrap();
        let samples = page.lines().filter_map(|line| line.rsplit_once(' '));
        samples.filter_map(|(series, value)| Some((series.into(), value.parse().ok()?))).collect()
    }
}

impl Drop for Exporter {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

#[test]
#[ignore = "needs redis_exporter; monitoring/check gets it and runs this"]
fn the_exporter_serves_every_metric_that_the_rules_name() {
    let (server, mut c) = start();
    let token = c.lease("k");
    c.fill(token, "k v");
    c.mget("3 k k k");
    let metrics = Exporter::start(&server).scrape();
    let series = |field: &str| format!("redis_script_values{{key=\"{field}\"}}");
    assert_eq!(metrics[&series("cacheaside_reads_hit")], 3.0);

    let named = RULES.match_indices("redis_").map(|(at, _)| RULES[at..].split([' ', '[']).next().unwrap());
    let named: Vec<_> = named.collect();
    assert!(named.len() >= RULES.matches("- alert:").count());
    for name in named {
        assert!(metrics.contains_key(name), "the rules name {name}");
    }
    for field in c.info("cacheaside").0.keys() {
        assert!(metrics.contains_key(&series(field)), "INFO has {field}");
    }
}
