//! Loopback ports that no other test, in any process, will pick.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};

/// A server's cluster bus listens this far above its client port.
const BUS_OFFSET: u16 = 10_000;

/// A reserved TCP port and the cluster bus port above it.
///
/// The reservation is a UDP socket with the same number, which the kernel releases however the
/// process ends. Both ports lie below the ephemeral range, so no outgoing connection takes them.
#[derive(Debug)]
pub struct Port {
    number: u16,
    _reservation: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        (0..1000).find_map(|_| Self::claim(fastrand::u16(12_000..22_000))).expect("no free loopback port")
    }

    fn claim(number: u16) -> Option<Self> {
        let reservation = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
        // A concurrent fork would inherit the probe and keep the port busy until its exec.
        let _no_forks = crate::process::FORK.lock().unwrap();
        let free = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok();
        (free(number) && free(number + BUS_OFFSET)).then_some(Self { number, _reservation: reservation })
    }

    pub fn number(&self) -> u16 {
        self.number
    }
}
