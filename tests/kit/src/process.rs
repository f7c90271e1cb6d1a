//! Child processes that do not outlive the test run.

use std::io;
use std::process::{Child, Command};
use std::sync::{LazyLock, Mutex, mpsc};

/// Held from a fork until its exec.
pub(crate) static FORK: Mutex<()> = Mutex::new(());

type Request = (Command, mpsc::Sender<io::Result<Child>>);

/// The parent-death signal follows the thread that forked, so one immortal thread does it all.
static SPAWNER: LazyLock<mpsc::Sender<Request>> = LazyLock::new(|| {
    let (requests, inbox) = mpsc::channel::<Request>();
    std::thread::spawn(move || {
        for (mut command, answer) in inbox {
            let _forking = FORK.lock().unwrap();
            answer.send(command.spawn()).unwrap();
        }
    });
    requests
});

pub fn spawn(mut command: Command) -> io::Result<Child> {
    die_with_parent(&mut command);
    let (answer, child) = mpsc::channel();
    SPAWNER.send((command, answer)).unwrap();
    child.recv().unwrap()
}

#[cfg(target_os = "linux")]
fn die_with_parent(command: &mut Command) {
    use std::os::unix::process::CommandExt;
    // SAFETY: prctl is a bare system call, so it may run between fork and exec.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
            Ok(())
        });
    }
}

#[cfg(not(target_os = "linux"))]
fn die_with_parent(_: &mut Command) {}

pub fn signal(child: &Child, signal: i32) {
    // SAFETY: kill touches no memory, and the caller has not reaped the child, so the pid is ours.
    unsafe { libc::kill(child.id() as libc::pid_t, signal) };
}
