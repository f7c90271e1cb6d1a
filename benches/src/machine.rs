//! What the benchmark needs from Linux: CPU clocks, pinning, and a description of the hardware.

use std::{fs, io, mem, sync::LazyLock, thread, time::Duration};

use anyhow::{Result, ensure};

/// The cores that this process could use before it pinned itself.
static CORES: LazyLock<Vec<usize>> = LazyLock::new(|| {
    // SAFETY: an all-zero `cpu_set_t` is the empty set, and the kernel is given its size.
    unsafe {
        let mut set: libc::cpu_set_t = mem::zeroed();
        libc::sched_getaffinity(0, mem::size_of_val(&set), &mut set);
        (0..libc::CPU_SETSIZE as usize).filter(|&core| libc::CPU_ISSET(core, &set)).collect()
    }
});

/// The measured server has the last core to itself. Callers and replicas share the others.
#[derive(Clone, Copy)]
pub enum Side {
    Server,
    Callers,
    Anywhere,
}

/// Pins every thread of a process. Threads and children that it starts later inherit the cores.
pub fn pin(pid: u32, side: Side) -> Result<()> {
    let last = CORES.len() - 1;
    let cores = match side {
        Side::Server => &CORES[last..],
        Side::Callers => &CORES[..last.max(1)],
        Side::Anywhere => &CORES[..],
    };
    for task in fs::read_dir(format!("/proc/{pid}/task"))? {
        let thread = task?.file_name().to_string_lossy().parse()?;
        // SAFETY: as above, and every core is below `CPU_SETSIZE`.
        let status = unsafe {
            let mut set: libc::cpu_set_t = mem::zeroed();
            cores.iter().for_each(|&core| libc::CPU_SET(core, &mut set));
            libc::sched_setaffinity(thread, mem::size_of_val(&set), &set)
        };
        let error = io::Error::last_os_error();
        ensure!(status == 0 || error.raw_os_error() == Some(libc::ESRCH), "cannot pin process {pid}: {error}");
    }
    Ok(())
}

/// By default Linux ends this thread's sleeps up to 50 µs late, which is as long as a round trip.
pub fn wake_promptly() {
    // SAFETY: the call takes two numbers.
    unsafe { libc::prctl(libc::PR_SET_TIMERSLACK, 1 as libc::c_ulong) };
}

/// User and system CPU time of all threads of a process.
pub fn cpu_time(pid: u32) -> Result<Duration> {
    let mut clock = 0;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: both calls only write through the references that they are given.
    let read = unsafe {
        libc::clock_getcpuclockid(pid as libc::pid_t, &mut clock) == 0 && libc::clock_gettime(clock, &mut time) == 0
    };
    ensure!(read, "cannot read the CPU clock of process {pid}");
    Ok(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// Whether other work takes more than half a core just now.
pub fn busy() -> Result<bool> {
    let idle_seconds = || -> Result<f64> {
        let uptime = fs::read_to_string("/proc/uptime")?;
        Ok(uptime.split_whitespace().nth(1).unwrap_or_default().parse()?)
    };
    let (before, watch) = (idle_seconds()?, Duration::from_millis(300));
    thread::sleep(watch);
    Ok((idle_seconds()? - before) / watch.as_secs_f64() < CORES.len() as f64 - 0.5)
}

pub fn describe() -> Result<String> {
    let field = |file: &str, name: &str| -> Result<String> {
        let text = fs::read_to_string(file)?;
        let line = text.lines().find(|line| line.starts_with(name));
        let value = line.and_then(|line| line.split_once(':'));
        Ok(value.map_or("unknown", |(_, value)| value.trim()).into())
    };
    let kilobytes: f64 = field("/proc/meminfo", "MemTotal")?.trim_end_matches(" kB").parse()?;
    let virtualised = field("/proc/cpuinfo", "flags")?.contains("hypervisor");
    Ok(format!(
        "{}, {} {}cores, {:.0} GiB",
        field("/proc/cpuinfo", "model name")?,
        CORES.len(),
        if virtualised { "virtual " } else { "" },
        kilobytes / (1024.0 * 1024.0),
    ))
}
