//! A peer on a server of its own, with the timed steps that every peer can do.
//! Each step checks every answer, so a run of errors or misses cannot pass for a fast one.

use std::ops::Range;

use anyhow::{Result, ensure};

use crate::{
    measure::cpu_each,
    peers::{Answer, Cache, LEASE, Peer},
    server::{Program, Server},
    wire::{self, DEPTH},
};

/// A pipeline of large values is cut to about this many bytes.
const PIPELINE_BYTES: usize = 256 << 10;

pub struct Contender {
    pub peer: Peer,
    pub depth: usize,
    cache: Box<dyn Cache>,
    value: Vec<u8>,
    pub server: Server,
}

fn keys(ids: &[usize]) -> Vec<String> {
    ids.iter().copied().map(wire::key).collect()
}

impl Contender {
    pub fn new(peer: Peer, server: Server, value_bytes: usize) -> Result<Self> {
        Ok(Self {
            peer,
            depth: (PIPELINE_BYTES / value_bytes).clamp(1, DEPTH),
            cache: peer.connect(&server, LEASE)?,
            value: wire::value(value_bytes).into(),
            server,
        })
    }

    /// One for each peer, holding the ids below `count`.
    pub fn filled(peers: &[Peer], program: &Program, count: usize, value_bytes: usize) -> Result<Vec<Self>> {
        let start = |&peer: &Peer| {
            let mut contender = Self::new(peer, peer.start(program, &[])?, value_bytes)?;
            contender.load(0..count)?;
            Ok(contender)
        };
        peers.iter().map(start).collect()
    }

    /// Fills these ids as an application would: a miss, then its write-back.
    pub fn load(&mut self, ids: Range<usize>) -> Result<()> {
        let ids: Vec<usize> = ids.collect();
        self.cost(&ids, Self::miss_and_fill).map(drop)
    }

    /// Server CPU in nanoseconds for each id, when `step` is handed a pipeline of keys at a time.
    pub fn cost(&mut self, ids: &[usize], step: Step) -> Result<f64> {
        cpu_each(self.server.pid(), ids.len(), || (ids.chunks(self.depth)).try_for_each(|ids| step(self, &keys(ids))))
    }

    pub fn hit(&mut self, keys: &[String]) -> Result<()> {
        let answers = self.cache.read(keys)?;
        self.check_hits(keys, &answers)
    }

    pub fn hit_in_batches(&mut self, keys: &[String]) -> Result<()> {
        let answers = self.cache.read_batches(keys)?;
        self.check_hits(keys, &answers)
    }

    /// The keys must differ from each other.
    pub fn cycle(&mut self, keys: &[String]) -> Result<()> {
        self.cache.invalidate(keys)?;
        self.miss_and_fill(keys)
    }

    pub fn invalidate(&mut self, keys: &[String]) -> Result<()> {
        self.cache.invalidate(keys)
    }

    fn miss_and_fill(&mut self, keys: &[String]) -> Result<()> {
        self.cache.miss_and_fill(keys, &self.value)
    }

    fn check_hits(&self, keys: &[String], answers: &[Answer]) -> Result<()> {
        let right = |answer: &&Answer| matches!(answer, Answer::Hit(value) if *value == self.value);
        let hits = answers.iter().filter(right).count();
        ensure!(hits == keys.len(), "{}: a read did not hit", self.peer.name());
        Ok(())
    }
}

pub type Step = fn(&mut Contender, &[String]) -> Result<()>;
