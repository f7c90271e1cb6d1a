//! One server process, on loopback, in a temporary directory.

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use tempfile::TempDir;

use crate::{Conn, Info, Port, Protocol, cmd, eventually, eventually_some, process};

/// Written first in the config file, so that a test's own lines override them.
/// On a busy machine the slow log would fill, and take memory that tests count.
const DEFAULTS: &str = "\
bind 127.0.0.1
save \"\"
enable-debug-command yes
enable-module-command yes
repl-diskless-sync-delay 0
slowlog-max-len 0
";

/// What a crash, a failed assertion or a Rust panic leaves in the log.
const CRASH_MARKS: [&str; 3] = ["BUG REPORT START", "ASSERTION FAILED", "panicked at"];

pub fn server_binary() -> PathBuf {
    std::env::var_os("CACHEASIDE_SERVER").map_or("redis-server".into(), PathBuf::from)
}

pub fn module_path() -> PathBuf {
    let built = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/release/libcacheaside.so");
    let path = std::env::var_os("CACHEASIDE_MODULE").map_or(built.into(), PathBuf::from);
    path.canonicalize().unwrap_or_else(|error| panic!("{}: {error}. Run `cargo build --release`", path.display()))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flavour {
    Redis,
    Valkey,
}

/// How to start a [`Server`].
#[derive(Clone, Debug, Default)]
pub struct Builder {
    binary: Option<PathBuf>,
    without_module: bool,
    config: String,
    args: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
}

impl Builder {
    pub fn binary(mut self, path: impl Into<PathBuf>) -> Self {
        self.binary = Some(path.into());
        self
    }

    pub fn without_module(mut self) -> Self {
        self.without_module = true;
        self
    }

    /// Appends lines to the server's redis.conf.
    pub fn config(mut self, lines: impl AsRef<str>) -> Self {
        self.config.extend([lines.as_ref(), "\n"]);
        self
    }

    /// Appends command-line arguments, which override the config file.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Starts the server and waits until it answers.
    #[track_caller]
    pub fn start(self) -> Server {
        match self.try_start() {
            Ok(server) => server,
            Err(log) => panic!("the server did not start:\n{log}"),
        }
    }

    /// Like [`Self::start`], but a server that refuses to start gives its log.
    pub fn try_start(self) -> Result<Server, String> {
        let mut server = Server {
            child: None,
            port: Port::reserve(),
            dir: TempDir::with_prefix("cacheaside-").expect("a temporary directory"),
            launch: self,
        };
        let mut config = format!("{DEFAULTS}port {}\n", server.port());
        if !server.launch.without_module {
            config += &format!("loadmodule {:?}\n", module_path());
        }
        fs::write(server.config_path(), config + &server.launch.config).unwrap();
        server.try_restart()?;
        Ok(server)
    }
}

/// A running server. Dropping it kills it, and fails the test if it had crashed.
pub struct Server {
    child: Option<Child>,
    port: Port,
    dir: TempDir,
    launch: Builder,
}

impl Server {
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// A server with the module and no persistence.
    #[track_caller]
    pub fn start() -> Self {
        Self::builder().start()
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port())
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().expect("a running server").id()
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn config_path(&self) -> PathBuf {
        self.dir().join("redis.conf")
    }

    fn log_path(&self) -> PathBuf {
        self.dir().join("server.log")
    }

    /// Everything that the server has printed, over all its restarts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into_owned()
    }

    /// A RESP2 connection.
    #[track_caller]
    pub fn connect(&self) -> Conn {
        self.connect_with(Protocol::Resp2)
    }

    #[track_caller]
    pub fn connect_with(&self, protocol: Protocol) -> Conn {
        Conn::open(self.port(), protocol).expect("connecting")
    }

    /// `INFO section`, over a connection of its own.
    #[track_caller]
    pub fn info(&self, section: &str) -> Info {
        self.connect().info(section)
    }

    pub fn flavour(&self) -> Flavour {
        if self.info("server").0.contains_key("valkey_version") { Flavour::Valkey } else { Flavour::Redis }
    }

    /// The major and minor version of Redis or of Valkey, whichever this is.
    pub fn version(&self) -> (u32, u32) {
        let info = self.info("server");
        let version = info.text(match self.flavour() {
            Flavour::Redis => "redis_version",
            Flavour::Valkey => "valkey_version",
        });
        let mut parts = version.split('.').map(|part| part.parse().unwrap());
        (parts.next().unwrap(), parts.next().unwrap())
    }

    /// `kill -9`. Does nothing to a server that is already down.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().expect("killing the server");
            child.wait().expect("reaping the server");
        }
    }

    /// Sends a signal, such as `libc::SIGSTOP`.
    pub fn signal(&self, signal: i32) {
        process::signal(self.child.as_ref().expect("a running server"), signal);
    }

    /// Stops cleanly. The AOF is flushed; an RDB is written only if `save` is configured.
    #[track_caller]
    pub fn shutdown(&mut self) {
        self.signal(libc::SIGTERM);
        let status = eventually_some("the server exits", || self.exited());
        assert!(status.success(), "the server exited with {status}");
    }

    /// Starts again with the same directory, config file and port. Shuts down first if running.
    #[track_caller]
    pub fn restart(&mut self) {
        if let Err(log) = self.try_restart() {
            panic!("the server did not restart:\n{log}");
        }
    }

    /// Like [`Self::restart`], but a server that refuses to start gives its log.
    pub fn try_restart(&mut self) -> Result<(), String> {
        if self.child.is_some() {
            self.shutdown();
        }
        let mut log = File::options();
        let log = log.create(true).append(true).open(self.log_path()).unwrap();
        let binary = self.launch.binary.clone().unwrap_or_else(server_binary);
        let mut command = Command::new(&binary);
        command
            .arg(self.config_path())
            .args(&self.launch.args)
            .envs(self.launch.env.iter().cloned())
            .current_dir(self.dir())
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        let child = process::spawn(command).map_err(|e| format!("{}: {e}", binary.display()))?;
        self.child = Some(child);
        eventually_some("the server answers", || match self.exited() {
            Some(_) => Some(Err(self.log())),
            None => self.answers().then_some(Ok(())),
        })
    }

    /// Any reply but LOADING will do: a server may ask for a password.
    fn answers(&self) -> bool {
        Conn::open(self.port(), Protocol::Resp2)
            .and_then(|mut conn| conn.try_run("PING"))
            .is_ok_and(|reply| !(reply.is_error() && reply.error().starts_with("LOADING")))
    }

    fn exited(&mut self) -> Option<ExitStatus> {
        let status = self.child.as_mut()?.try_wait().expect("the server's state")?;
        self.child = None;
        Some(status)
    }

    /// Starts a replica of this server, with the module, and waits until it has caught up.
    #[track_caller]
    pub fn start_replica(&self) -> Server {
        let launch = Builder { binary: self.launch.binary.clone(), ..Builder::default() };
        let replica = launch.start();
        replica.replicate(self);
        replica
    }

    /// Makes this server a replica of `primary`, and waits until it has caught up.
    #[track_caller]
    pub fn replicate(&self, primary: &Server) {
        let follow = cmd!("REPLICAOF", "127.0.0.1", primary.port());
        self.connect().run(follow).ok();
        self.wait_for_sync(primary);
    }

    /// Waits until this replica has applied all that `primary` has done so far.
    #[track_caller]
    pub fn wait_for_sync(&self, primary: &Server) {
        let target = primary.info("replication").int("master_repl_offset");
        let mut conn = self.connect();
        eventually("the replica catches up", || {
            let info = conn.info("replication");
            info.text("master_link_status") == "up" && info.int("slave_repl_offset") >= target
        });
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let died = self.exited().filter(|status| !status.success());
        self.kill();
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        let marked = |line: &&str| CRASH_MARKS.iter().any(|mark| line.contains(mark));
        let crash = lines.iter().position(marked);
        let from = crash.unwrap_or(lines.len()).saturating_sub(10);
        let excerpt = lines[from..lines.len().min(from + 70)].join("\n");
        if std::thread::panicking() {
            eprintln!("log of the server on port {}:\n{excerpt}", self.port());
        } else if crash.is_some() || died.is_some() {
            panic!("the server on port {} crashed:\n{excerpt}", self.port());
        }
    }
}
