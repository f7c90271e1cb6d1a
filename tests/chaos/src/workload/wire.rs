//! A pipelining client that follows redirections and never resends what may have run.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use redis::{Cmd, RedisResult};
use testkit::{Conn, Protocol, Reply, cmd};

use super::World;
use crate::history::{Call, Node, Time, Trouble, now};
use crate::source::Key;

/// No lease that outlives its holder, and no pause, lasts a fifth of this.
const STUCK_AFTER: Duration = Duration::from_secs(20);
const MAX_REDIRECTS: u8 = 4;
/// Valkey 9.1.0, with or without the module, never answers what lies over 20 KB behind a paused command.
const PIPELINE_BYTES: usize = 15_000;
/// The server says these before it runs a command.
const REFUSALS: [&str; 5] = ["CLUSTERDOWN", "LOADING", "MASTERDOWN", "READONLY", "TRYAGAIN"];

pub struct Request {
    /// Stands for the command's slot.
    pub bucket: u16,
    pub command: Cmd,
    pub kind: Kind,
}

impl Request {
    pub fn new(key: Key, command: Cmd) -> Self {
        Self::in_bucket(key.bucket(), command)
    }

    pub fn in_bucket(bucket: u16, command: Cmd) -> Self {
        Self { bucket, command, kind: Kind::Ordinary }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Ordinary,
    /// Sent in one write with a PING, whose reply shows that the server has seen both.
    Blocking,
    /// Answers UNCONFIRMED if a node is down.
    ClusterWide,
    /// Part of a filter's build. At any time that may be dropped, be another's turn, or be sent to a replica.
    Building,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Failure {
    /// It did not run.
    Refused,
    OutOfMemory,
    /// It may have run.
    Unknown,
}

#[derive(Clone)]
pub struct Answer {
    pub call: Call,
    /// The server had seen the command by then.
    pub arrived: Time,
    pub reply: Result<Reply, Failure>,
}

/// A request on its way.
#[derive(Clone, Copy)]
struct Trip {
    index: usize,
    asked_to: Option<Node>,
    redirects: u8,
}

pub struct Wire<'w> {
    world: &'w World,
    protocol: Protocol,
    conns: HashMap<Node, Conn>,
    /// The one node that this client talks to, if it does not hear of failovers.
    pub stay_with: Option<Node>,
    /// Whether its commands count towards the length of the run.
    pub counts_operations: bool,
    pub troubles: Vec<(Call, Trouble)>,
}

impl<'w> Wire<'w> {
    pub fn new(world: &'w World, protocol: Protocol) -> Self {
        Self { world, protocol, conns: HashMap::new(), stay_with: None, counts_operations: true, troubles: Vec::new() }
    }

    /// Whether the node that this client stays with has become a replica.
    pub fn is_stranded(&self) -> bool {
        let is_demotion = |trouble: &_| matches!(trouble, Trouble::Transient(text) if text.contains("READONLY"));
        self.stay_with.is_some() && self.troubles.iter().any(|(_, trouble)| is_demotion(trouble))
    }

    pub fn hang_up(&mut self) {
        self.conns.clear();
    }

    pub fn run(&mut self, request: Request) -> Answer {
        self.exchange(&[request]).remove(0)
    }

    /// Runs a command of a filter's build on one node.
    pub fn build_on(&mut self, node: Node, command: Cmd) -> Result<Reply, Failure> {
        let usual = self.stay_with.replace(node);
        let answer = self.run(Request { bucket: 0, command, kind: Kind::Building });
        self.stay_with = usual;
        answer.reply
    }

    /// Sends pipelines to each node concerned. The answers are in the order of the requests.
    pub fn exchange(&mut self, requests: &[Request]) -> Vec<Answer> {
        let routes = &self.world.routes;
        let mut answers = vec![None; requests.len()];
        let setting_out = |index| Trip { index, asked_to: None, redirects: 0 };
        let mut pending: Vec<_> = (0..requests.len()).map(setting_out).collect();
        while !pending.is_empty() {
            // Before the route is read, so that a call to a former primary overlaps the handover.
            let sent = now();
            let target =
                |trip: &Trip| trip.asked_to.or(self.stay_with).unwrap_or(routes.get(requests[trip.index].bucket));
            let node = target(&pending[0]);
            let mut bytes = 0;
            let mut fits = |trip: &Trip| {
                let is_first = bytes == 0;
                bytes += requests[trip.index].command.get_packed_command().len();
                is_first || bytes <= PIPELINE_BYTES
            };
            let trips: Vec<_> = pending.extract_if(.., |t| target(t) == node && fits(t)).collect();
            let replies = self.pipeline(node, sent, requests, &trips);
            for (trip, mut answer) in trips.into_iter().zip(replies) {
                let request = &requests[trip.index];
                match &answer.reply {
                    Ok(reply) if reply.is_error() => {
                        let error = reply.error();
                        pending.extend(self.redirect(trip, request, &error));
                        answer.reply = Err(self.classify(answer.call, request, error));
                    }
                    Ok(_) if self.counts_operations => self.world.count_operation(),
                    Ok(_) => {}
                    Err(_) => routes.doubt(request.bucket),
                }
                answers[trip.index] = Some(answer);
            }
        }
        answers.into_iter().flatten().collect()
    }

    fn pipeline(&mut self, node: Node, sent: Time, all: &[Request], trips: &[Trip]) -> Vec<Answer> {
        let answer = |arrived, reply| {
            let done = now();
            let call = Call { node, sent, done };
            let arrived = Time::min(arrived, done);
            Answer { call, arrived, reply }
        };
        let Ok(conn) = self.connection(node) else {
            return vec![answer(sent, Err(Failure::Refused)); trips.len()];
        };
        let preludes = |trip: &Trip| {
            let ping = (all[trip.index].kind == Kind::Blocking).then_some("PING");
            ping.into_iter().chain(trip.asked_to.map(|_| "ASKING"))
        };
        let mut packed = Vec::new();
        for trip in trips {
            preludes(trip).for_each(|name| cmd!(name).write_packed_command(&mut packed));
            all[trip.index].command.write_packed_command(&mut packed);
        }
        let mut answers = Vec::with_capacity(trips.len());
        let outcome = conn.raw().send_packed_command(&packed).and_then(|()| {
            trips.iter().try_for_each(|trip| {
                let mut arrived = Time::MAX;
                for _ in preludes(trip) {
                    conn.try_recv()?;
                    arrived = now();
                }
                let reply = conn.try_recv()?;
                answers.push(answer(arrived, Ok(reply)));
                Ok(())
            })
        });
        if let Err(error) = outcome {
            self.conns.remove(&node);
            let lost = answer(Time::MAX, Err(Failure::Unknown));
            if error.is_timeout() {
                let command = describe(&all[trips[answers.len()].index].command);
                self.troubles.push((lost.call, Trouble::Stuck(command)));
                self.world.stop.store(true, SeqCst);
            }
            answers.resize(trips.len(), lost);
        }
        answers
    }

    fn connection(&mut self, node: Node) -> RedisResult<&mut Conn> {
        Ok(match self.conns.entry(node) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(place) => {
                let mut conn = Conn::open(node, self.protocol)?;
                conn.raw().set_read_timeout(Some(STUCK_AFTER))?;
                place.insert(conn)
            }
        })
    }

    fn redirect(&self, trip: Trip, request: &Request, error: &str) -> Option<Trip> {
        let node = error.rsplit(':').next()?.parse().ok()?;
        let asked_to = match error.split(' ').next()? {
            "ASK" => Some(node),
            "MOVED" => {
                self.world.routes.set(request.bucket, node);
                None
            }
            _ => return None,
        };
        (trip.redirects < MAX_REDIRECTS).then_some(Trip { asked_to, redirects: trip.redirects + 1, ..trip })
    }

    fn classify(&mut self, call: Call, request: &Request, error: String) -> Failure {
        let (failure, trouble): (_, fn(_) -> _) = match error.split(' ').next().unwrap_or("") {
            "ASK" | "MOVED" => return Failure::Refused,
            "NOBUILD" | "BUILDING" | "READONLY" if request.kind == Kind::Building => return Failure::Refused,
            // It names no key, so it is not redirected from the replica that a doubted route may lead to.
            "READONLY" if request.kind == Kind::ClusterWide && self.world.routes.is_cluster() => {
                return Failure::Refused;
            }
            code if REFUSALS.contains(&code) => (Failure::Refused, Trouble::Transient),
            "OOM" => (Failure::OutOfMemory, Trouble::Transient),
            "UNBLOCKED" => (Failure::Unknown, Trouble::Transient),
            "FILTERFULL" => (Failure::Refused, Trouble::Transient),
            "UNCONFIRMED" if request.kind == Kind::ClusterWide => (Failure::Unknown, Trouble::Transient),
            _ => (Failure::Unknown, Trouble::Unexpected),
        };
        let text = format!("{} answered {error}", describe(&request.command));
        self.troubles.push((call, trouble(text)));
        failure
    }
}

fn describe(command: &Cmd) -> String {
    let words = command.args_iter().take(20).filter_map(|arg| match arg {
        redis::Arg::Simple(bytes) => Some(bytes[..bytes.len().min(40)].escape_ascii().to_string()),
        _ => None,
    });
    words.collect::<Vec<_>>().join(" ")
}
