//! The stampede again, with every caller on one event loop, as an asynchronous client has them.
//!
//! With a thread for each caller and few cores, most of the wait is the callers' queue for a core.

use std::{
    io::{Read, Write},
    net::TcpStream,
    os::fd::AsRawFd,
    time::Instant,
};

use anyhow::{Result, ensure};

use super::{Recipe, Workload};
use crate::{
    measure::millis,
    peers::{Cache, Peer},
    server::Program,
    wire::{self, VALUE_BYTES},
};

struct Caller {
    socket: TcpStream,
    asks_at: Option<Instant>,
    reply: Vec<u8>,
    answered_at: Option<Instant>,
}

/// Mean milliseconds from the end of the load until a waiter has the value. `peer` is the module or the IFEQ lease.
pub fn wake_time(program: &Program, Recipe { peer, poll }: Recipe, workload: &Workload) -> Result<f64> {
    let server = peer.start(program, &[])?;
    let (key, value) = (wire::key(0), wire::value(VALUE_BYTES));
    let mut loader: Box<dyn Cache> = peer.connect(&server, workload.lease)?;
    let read = match peer {
        Peer::Module => format!("CACHEASIDE.GET {key} BLOCK 10000"),
        _ => format!("SET {key} waiter NX GET PX 10000"),
    };
    let read = wire::command(&read).get_packed_command();

    let sockets = (1..workload.callers).map(|_| TcpStream::connect(("127.0.0.1", server.port())));
    let sockets = sockets.collect::<Result<Vec<_>, _>>()?;
    let mut token = Some(loader.read_patiently(&key, workload.patience)?.token()?);
    let start = Instant::now();
    let arrive = |socket| {
        let asks_at = Some(start + workload.load.mul_f64(fastrand::f64() * 0.4));
        Caller { socket, asks_at, reply: Vec::new(), answered_at: None }
    };
    let mut callers: Vec<Caller> = sockets.into_iter().map(arrive).collect();
    let watch = |caller: &Caller| libc::pollfd { fd: caller.socket.as_raw_fd(), events: libc::POLLIN, revents: 0 };
    let mut watched: Vec<_> = callers.iter().map(watch).collect();

    let (load_ends, mut buffer) = (start + workload.load, [0; 4096]);
    std::thread::scope(|scope| {
        let write_back = scope.spawn(|| {
            std::thread::sleep(load_ends.saturating_duration_since(Instant::now()));
            let ended = Instant::now();
            let stored = loader.fill(std::slice::from_ref(&key), token.take().as_slice(), value.as_bytes());
            stored.map(|_| ended)
        });
        while callers.iter().any(|caller| caller.answered_at.is_none()) {
            ensure!(start.elapsed() < workload.patience, "a waiter never got the value");
            // SAFETY: the pointer and the count are of one live slice.
            unsafe { libc::poll(watched.as_mut_ptr(), watched.len() as libc::nfds_t, 1) };
            for (caller, watched) in callers.iter_mut().zip(&watched) {
                if caller.asks_at.take_if(|at| *at <= Instant::now()).is_some() {
                    caller.socket.write_all(&read)?;
                } else if watched.revents != 0 {
                    let length = caller.socket.read(&mut buffer)?;
                    caller.reply.extend_from_slice(&buffer[..length]);
                    if caller.reply.windows(value.len()).any(|part| part == value.as_bytes()) {
                        caller.answered_at.get_or_insert_with(Instant::now);
                    } else if peer != Peer::Module {
                        caller.reply.clear();
                        caller.asks_at = Some(Instant::now() + poll);
                    }
                }
            }
        }
        let ended = write_back.join().unwrap()?;
        let waits = callers.iter().filter_map(|caller| caller.answered_at).map(|at| millis(at - ended));
        Ok(waits.sum::<f64>() / callers.len() as f64)
    })
}
