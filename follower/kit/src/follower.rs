//! The built follower, as a process.
//!
//! `CACHEASIDE_FOLLOW` names the binary. By default it is the one that was built with the running test.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::{SystemTime, UNIX_EPOCH};

use tempfile::TempDir;
use testkit::{PATIENCE, Port, eventually, eventually_some, process};

pub fn binary() -> PathBuf {
    std::env::var_os("CACHEASIDE_FOLLOW").map(PathBuf::from).unwrap_or_else(|| {
        let this = std::env::current_exe().unwrap();
        let beside = this.ancestors().skip(1).take(2).map(|directory| directory.join("cacheaside-follow"));
        beside.into_iter().find(|path| path.is_file()).expect("cacheaside-follow has not been built")
    })
}

/// The most resident memory that a process has had, in bytes. Only Linux tells.
pub fn peak_memory(pid: u32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() * 1024
}

/// How to start a [`Follower`].
#[derive(Clone)]
pub struct Builder {
    binary: Option<PathBuf>,
    rules: Vec<u8>,
    env: Vec<(OsString, OsString)>,
}

/// How a follower ended.
#[derive(Debug)]
pub struct Exit {
    /// `None` if a signal killed it.
    pub code: Option<i32>,
    /// Standard output and standard error together.
    pub output: String,
}

impl Builder {
    /// Another program, which takes the same arguments.
    pub fn binary(self, path: PathBuf) -> Self {
        Self { binary: Some(path), ..self }
    }

    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Starts `run`, and waits until it has caught up.
    #[track_caller]
    pub fn start(self) -> Follower {
        let follower = self.spawn();
        follower.catch_up();
        follower
    }

    /// Starts `run`, and does not wait.
    pub fn spawn(self) -> Follower {
        self.launch(&["run"])
    }

    /// Starts `run --dry-run`, and waits until it reads the log.
    #[track_caller]
    pub fn dry_run(self) -> Follower {
        let follower = self.launch(&["run", "--dry-run"]);
        follower.wait_for_output("dry run: following");
        follower
    }

    /// Runs `check` to its end.
    #[track_caller]
    pub fn check(self) -> Exit {
        self.launch(&["check"]).wait()
    }

    fn launch(self, args: &'static [&'static str]) -> Follower {
        let dir = TempDir::with_prefix("cacheaside-follow-").expect("a temporary directory");
        let binary = self.binary.unwrap_or_else(binary);
        let mut follower = Follower { child: None, port: Port::reserve(), dir, binary, args, env: self.env };
        follower.write_rules(self.rules);
        follower.respawn();
        follower
    }
}

/// A follower's process. Dropping it kills it, and fails the test if it had panicked.
pub struct Follower {
    child: Option<Child>,
    port: Port,
    dir: TempDir,
    binary: PathBuf,
    args: &'static [&'static str],
    env: Vec<(OsString, OsString)>,
}

impl Follower {
    /// `rules` is the whole rule file.
    pub fn builder(rules: impl AsRef<[u8]>) -> Builder {
        Builder { binary: None, rules: rules.as_ref().to_vec(), env: Vec::new() }
    }

    /// Starts `run`, and waits until it has caught up.
    #[track_caller]
    pub fn start(rules: impl AsRef<[u8]>) -> Self {
        Self::builder(rules).start()
    }

    /// Starts `run`, and does not wait.
    pub fn spawn(rules: impl AsRef<[u8]>) -> Self {
        Self::builder(rules).spawn()
    }

    #[track_caller]
    pub fn check(rules: impl AsRef<[u8]>) -> Exit {
        Self::builder(rules).check()
    }

    /// For the next start.
    pub fn write_rules(&self, rules: impl AsRef<[u8]>) {
        fs::write(self.dir.path().join("rules.toml"), rules).unwrap();
    }

    /// Starts another process, and does not wait. It kills the last one, if that still runs.
    pub fn respawn(&mut self) {
        self.kill();
        let log = File::options().create(true).append(true).open(self.dir.path().join("output")).unwrap();
        let mut command = Command::new(&self.binary);
        command.args(self.args).arg("rules.toml").envs(self.env.iter().cloned()).current_dir(self.dir.path());
        if self.args == ["run"] {
            command.args(["--metrics", &self.port.number().to_string()]);
        }
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log);
        self.child = Some(process::spawn(command).expect("starting the follower"));
    }

    /// Waits until every commit before this call has been invalidated, and Redis has been told so.
    #[track_caller]
    pub fn catch_up(&self) {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
        eventually("the follower catches up", || self.try_metric("caught_up_timestamp_seconds") >= Some(now));
    }

    /// All that it has printed, over all its starts.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir.path().join("output")).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_output(&self, text: &str) {
        eventually(&format!("the follower prints {text:?}"), || self.output().contains(text));
    }

    /// A metric, named without `cacheaside_follow_`: `gaps_total`, say.
    #[track_caller]
    pub fn metric(&self, name: &str) -> f64 {
        eventually_some(&format!("the follower serves {name}"), || self.try_metric(name))
    }

    pub fn try_metric(&self, name: &str) -> Option<f64> {
        let (page, start) = (self.get("/metrics")?, format!("cacheaside_follow_{name}{{"));
        page.lines().find(|line| line.starts_with(&start))?.rsplit_once(' ')?.1.parse().ok()
    }

    /// The whole HTTP response.
    pub fn get(&self, path: &str) -> Option<String> {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port.number())).ok()?;
        stream.set_read_timeout(Some(PATIENCE)).ok()?;
        stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes()).ok()?;
        let mut response = String::new();
        stream.read_to_string(&mut response).ok()?;
        Some(response)
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().expect("a running follower").id()
    }

    pub fn peak_memory(&self) -> u64 {
        peak_memory(self.pid())
    }

    /// Sends a signal, such as `testkit::SIGSTOP`.
    pub fn signal(&self, signal: i32) {
        process::signal(self.child.as_ref().expect("a running follower"), signal);
    }

    /// Sends SIGTERM, and expects a clean exit.
    #[track_caller]
    pub fn stop(&mut self) {
        self.signal(libc::SIGTERM);
        assert_eq!(self.wait().code, Some(0));
    }

    /// `kill -9`. Does nothing to a follower that is already down.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().expect("killing the follower");
            child.wait().expect("reaping the follower");
        }
    }

    /// Waits until it exits by itself.
    #[track_caller]
    pub fn wait(&mut self) -> Exit {
        let child = self.child.as_mut().expect("a running follower");
        let status = eventually_some("the follower exits", || child.try_wait().unwrap());
        self.child = None;
        Exit { code: status.code(), output: self.output() }
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        self.kill();
        let output = self.output();
        if std::thread::panicking() {
            let lines = Vec::from_iter(output.lines());
            eprintln!("output of the follower:\n{}", lines[lines.len().saturating_sub(40)..].join("\n"));
        } else {
            assert!(!output.contains("panicked at"), "the follower panicked:\n{output}");
        }
    }
}
