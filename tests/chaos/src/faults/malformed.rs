//! Commands that are not well formed. A server may look for their keys on an I/O thread.

use std::collections::BTreeSet;

use testkit::Command;

use super::Injector;
use crate::history::{MS, Time, Trouble, now};
use crate::source::Key;

/// MGET's counts that do not fit two keys, or that a server and the module might read differently.
pub const ODD_COUNTS: [&str; 12] =
    ["3", "1", "0", "-1", "-0", "01", "02", "+1", "+2", "2.0", "4294967298", "99999999999999999999"];

/// A command needs each word before the bar, and can take none after the last.
const COMMANDS: [&str; 24] = [
    "GET KEY |",
    "MGET 2 KEY KEY |",
    "PEEK KEY |",
    "SET KEY value TOKEN 1 |",
    "SETNULL KEY TOKEN 1 |",
    "SET KEY value SINCE 1 |",
    "MARK KEY |",
    "EXTEND KEY 1 |",
    "RELEASE KEY 1 |",
    "FAIL KEY 1 |",
    "INVALIDATE KEY |",
    "HOLD KEY PX 10 |",
    "PURGE TAG nothing |",
    "FILTER BEGIN nothing: 10 |",
    "FILTER COMMIT 1 PX 10 |",
    "FILTER ABORT 1 |",
    "FILTER DROP nothing: |",
    "FILTER LIST |",
    "FILTER HELP |",
    "INSPECT KEY | JSON",
    "LEASES | nothing: COUNT 1",
    "STATS | nothing:",
    "APPLY KEY header | value",
    "INHERIT STALE |",
];

/// Wrong in other ways.
const OTHERS: [&str; 10] = [
    "GET KEY LEASE",
    "GET KEY BLOCK -1",
    "MGET 1 KEY LEASE",
    "SET KEY value FORCE TAG",
    "SET KEY value TOKEN 1 BACKDATE",
    "SET KEY value TOKEN 1 BACKDATE -1",
    "INVALIDATE KEY VERSION",
    "PURGE TAG nothing PREFIX",
    "FILTER ADD",
    "FILTER ADD 1",
];

/// Long enough for a race between two threads to show.
const DURATION: Time = 2_000 * MS;

fn malformed_commands() -> BTreeSet<String> {
    let mut commands = BTreeSet::from(OTHERS.map(String::from));
    commands.extend(ODD_COUNTS.map(|count| format!("MGET {count} KEY KEY")));
    commands.extend(ODD_COUNTS.iter().filter(|&&count| count != "1").map(|count| format!("MGET {count} KEY")));
    for command in COMMANDS {
        let needed: Vec<_> = command.split(' ').take_while(|&word| word != "|").collect();
        commands.extend((1..needed.len()).map(|count| needed[..count].join(" ")));
        commands.insert(command.replace('|', "") + " surplus");
    }
    commands
}

impl Injector<'_> {
    /// They name the workload's keys, so the checker sees one that has an effect.
    pub(super) fn send_malformed_commands(&mut self) {
        let key = Key::pick(&mut self.rng).name();
        let in_full = |command: String| format!("CACHEASIDE.{}", command.replace("KEY", &key));
        let mut commands: Vec<_> = malformed_commands().into_iter().map(in_full).collect();
        // Each connection belongs to one I/O thread.
        let mut conns: Vec<_> = (0..4).map(|_| self.connect(0)).collect();
        let (until, mut accepted) = (now() + DURATION, BTreeSet::new());
        while now() < until {
            self.rng.shuffle(&mut commands);
            for conn in &mut conns {
                conn.raw().send_packed_command(&pack(&commands)).expect("sending malformed commands");
            }
            for conn in &mut conns {
                for command in &commands {
                    let reply = conn.recv();
                    let is_refused = reply.is_error() && !reply.error().starts_with("INTERNAL");
                    if !is_refused && accepted.insert(command.clone()) {
                        self.complain(0, Trouble::Unexpected(format!("{command} answered {reply:?}")));
                    }
                }
            }
        }
    }
}

fn pack(commands: &[String]) -> Vec<u8> {
    commands.iter().flat_map(|command| command.into_cmd().get_packed_command()).collect()
}
