//! A wall clock of its own for a server, through libfaketime. The monotonic clock stays real.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tempfile::TempDir;
use testkit::{Builder, Server, eventually};

/// At the default `hz`.
const TICK: Duration = Duration::from_millis(100);

fn preload(libfaketime: &Path) -> String {
    // libfaketime deadlocks with Debian's shared jemalloc, so libc's malloc goes first.
    format!("{} libc.so.6", libfaketime.display())
}

/// A server that brings its own libc crashes with this system's libfaketime.
pub fn can_fake_clock(server: &Path, libfaketime: &Path) -> bool {
    let mut command = Command::new(server);
    command.arg("--version").env("LD_PRELOAD", preload(libfaketime)).stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = command.spawn().expect("running the server");
    let status = child.wait().expect("the server's exit");
    remove_shared_memory(child.id());
    status.success()
}

fn remove_shared_memory(pid: u32) {
    for name in ["faketime_shm", "sem.faketime_sem"] {
        fs::remove_file(format!("/dev/shm/{name}_{pid}")).ok();
    }
}

pub struct Clock(TempDir);

impl Clock {
    pub fn new() -> Self {
        let clock = Self(TempDir::with_prefix("cacheaside-clock-").expect("a directory"));
        clock.write(0);
        clock
    }

    pub fn drive(&self, builder: Builder, libfaketime: &Path) -> Builder {
        builder
            .env("LD_PRELOAD", preload(libfaketime))
            .env("FAKETIME_TIMESTAMP_FILE", self.file())
            .env("FAKETIME_CACHE_DURATION", "0")
            .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
    }

    /// Puts the clock `seconds` ahead of the real one, and waits until the module knows.
    pub fn set(&self, server: &Server, seconds: i64) {
        self.write(seconds);
        let mut conn = server.connect();
        eventually("the server's clock jumps", || {
            let (whole, micros): (f64, f64) = conn.run("TIME").to();
            let real = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
            (whole + micros / 1e6 - real.as_secs_f64() - seconds as f64).abs() < 0.5
        });
        // The module sees the jump at the server's next tick. A tick that is due runs after the
        // commands that are waiting, so only the second reply shows that it has.
        thread::sleep(TICK);
        for _ in 0..2 {
            conn.run("PING");
        }
    }

    /// libfaketime removes its shared memory only on a clean exit, and a running server no longer needs it.
    pub fn tidy(server: &Server) {
        remove_shared_memory(server.pid());
    }

    fn file(&self) -> PathBuf {
        self.0.path().join("offset")
    }

    /// By renaming, as libfaketime ends the process if it reads half a file.
    fn write(&self, seconds: i64) {
        let draft = self.0.path().join("draft");
        fs::write(&draft, format!("{seconds:+}\n")).expect("writing the clock's offset");
        fs::rename(draft, self.file()).expect("moving the clock's offset");
    }
}
