//! The throwaway servers that are measured: on loopback, and pinned to the server's core.

use std::{
    net::{Ipv4Addr, TcpStream},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use redis::{Connection, InfoDict};

use crate::{
    CHECKOUT,
    machine::{self, Side},
    measure::wait_until,
    wire::{self, DEPTH, Driver},
};

/// A Redis or Valkey binary.
pub struct Program {
    pub path: PathBuf,
    /// Such as "Redis 8.8.0".
    pub name: String,
}

impl Program {
    pub fn new(path: PathBuf) -> Result<Self> {
        let output = Command::new(&path).arg("--version").output();
        let output = output.with_context(|| format!("cannot run {}", path.display()))?;
        let text = String::from_utf8_lossy(&output.stdout);
        let [product, _, version, ..] = text.split(' ').collect::<Vec<_>>()[..] else {
            bail!("{} is not a Redis or Valkey server", path.display());
        };
        let name = format!("{product} {}", version.trim_start_matches("v="));
        Ok(Self { path, name })
    }

    /// One of those that scripts/server.sh knows, such as `redis-8.8`.
    pub fn install(name: &str) -> Result<Self> {
        let path = run_script("scripts/server.sh", &[name], &[])?;
        Self::new(path.trim().into())
    }

    /// Whether this is a release of a series, such as "Redis 8.8".
    pub fn is(&self, series: &str) -> bool {
        self.name.starts_with(&format!("{series}."))
    }
}

/// Runs a script of the checkout, and returns what it printed.
pub fn run_script(path: &str, arguments: &[&str], env: &[(&str, &Path)]) -> Result<String> {
    let output = Command::new(Path::new(CHECKOUT).join(path))
        .args(arguments)
        .envs(env.iter().copied())
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot run {path}"))?;
    ensure!(output.status.success(), "{path} failed");
    Ok(String::from_utf8(output.stdout)?)
}

pub fn connect(port: u16) -> Result<Connection> {
    let tcp = redis::io::tcp::TcpSettings::default().set_nodelay(true);
    let address = redis::IntoConnectionInfo::into_connection_info(("127.0.0.1", port))?;
    let connection = redis::Client::open(address.set_tcp_settings(tcp))?.get_connection()?;
    connection.set_read_timeout(Some(Duration::from_secs(60)))?;
    Ok(connection)
}

pub enum Server {
    Redis(Box<testkit::Server>),
    Memcached(Child, testkit::Port),
}

impl Server {
    /// Starts with the module and these lines of redis.conf.
    pub fn start(program: &Program, config: &[&str]) -> Result<Self> {
        Self::launch(program, testkit::Server::builder().config(config.join("\n")))
    }

    /// Starts with this build of the module.
    pub fn with_module(program: &Program, module: &Path) -> Result<Self> {
        let module = module.canonicalize().with_context(|| format!("cannot find {}", module.display()))?;
        Self::launch(program, testkit::Server::builder().without_module().config(format!("loadmodule {module:?}")))
    }

    fn launch(program: &Program, builder: testkit::Builder) -> Result<Self> {
        let server = Self::Redis(Box::new(builder.binary(&program.path).start()));
        machine::pin(server.pid(), Side::Server)?;
        Ok(server)
    }

    pub fn memcached() -> Result<Self> {
        let port = testkit::Port::reserve();
        let child = Command::new("memcached")
            .args("-l 127.0.0.1 -U 0 -u nobody -t 1 -m 4096 -I 2m -R 1000".split(' '))
            .args(["-p", &port.number().to_string()])
            .spawn()
            .context("cannot run memcached")?;
        let server = Self::Memcached(child, port);
        wait_until("memcached listens", || Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, server.port())).is_ok()))?;
        machine::pin(server.pid(), Side::Server)?;
        Ok(server)
    }

    /// A replica that has caught up. It runs on the callers' cores.
    pub fn replica(&self) -> Result<Self> {
        let Self::Redis(primary) = self else {
            bail!("memcached has no replicas");
        };
        Ok(Self::Redis(Box::new(primary.start_replica())))
    }

    /// Panics for memcached.
    pub fn process(&self) -> &testkit::Server {
        let Self::Redis(server) = self else { panic!("memcached is not a Redis server") };
        server
    }

    /// Keeps the settings that it has been given since its start.
    pub fn restart(&mut self) -> Result<()> {
        self.driver()?.one("CONFIG REWRITE", "OK")?;
        if let Self::Redis(server) = self {
            server.restart();
        }
        machine::pin(self.pid(), Side::Server)
    }

    /// Turns the AOF on, synced every second, and waits for its first and only rewrite.
    pub fn start_aof(&self) -> Result<()> {
        let mut driver = self.driver()?;
        driver.configure("auto-aof-rewrite-percentage", "0")?;
        driver.configure("appendonly", "yes")?;
        wait_until("the AOF is written", || {
            Ok(self.info("aof_rewrite_scheduled")? + self.info("aof_rewrite_in_progress")? == 0.0)
        })
    }

    pub fn pid(&self) -> u32 {
        match self {
            Self::Redis(server) => server.pid(),
            Self::Memcached(child, _) => child.id(),
        }
    }

    pub fn port(&self) -> u16 {
        match self {
            Self::Redis(server) => server.port(),
            Self::Memcached(_, port) => port.number(),
        }
    }

    pub fn connect(&self) -> Result<Connection> {
        connect(self.port())
    }

    pub fn connections(&self, count: usize) -> Result<Vec<Connection>> {
        (0..count).map(|_| self.connect()).collect()
    }

    pub fn driver(&self) -> Result<Driver> {
        Ok(Driver { connection: self.connect()?, pid: self.pid(), depth: DEPTH })
    }

    /// A numeric field of INFO.
    pub fn info(&self, field: &str) -> Result<f64> {
        let command = if field.starts_with("cacheaside_") { "INFO cacheaside" } else { "INFO" };
        let info: InfoDict = wire::call(&mut self.connect()?, command)?;
        info.get(field).with_context(|| format!("INFO has no {field}"))
    }

    /// The time that the server has counted in a command.
    pub fn micros_in(&self, command: &str) -> Result<f64> {
        let stats = self.process().info("commandstats");
        let micros = stats.text(&format!("cmdstat_{command}")).split(',').find_map(|field| field.strip_prefix("usec="));
        Ok(micros.context("INFO has no usec")?.parse()?)
    }

    /// Allocated bytes, less the buffers of connections.
    pub fn memory(&self) -> Result<f64> {
        Ok(self.info("used_memory")? - self.info("mem_clients_normal")?)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if let Self::Memcached(child, _) = self {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
