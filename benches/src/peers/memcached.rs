//! memcached's meta commands: `mg` with `N` leaves an empty item and tells one caller that it won;
//! `ms` with that item's CAS value fills; `md` invalidates and fences.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::{Ipv4Addr, TcpStream},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};

use super::{Answer, BATCH, Cache, TTL_SECONDS, Token};

pub struct Meta {
    stream: BufReader<TcpStream>,
    lease_seconds: u64,
}

impl Meta {
    pub fn new(port: u16, lease: Duration) -> Result<Self> {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(Duration::from_secs(30)))?;
        Ok(Self {
            stream: BufReader::with_capacity(1 << 16, stream),
            // Its clock ticks once a second, so a lease of N lasts between N - 1 and N seconds.
            lease_seconds: lease.as_secs() + 1,
        })
    }

    /// The slab pages and the hash table.
    pub fn memory(&mut self) -> Result<f64> {
        let mut bytes = 0.0;
        for (report, name) in [("stats", "hash_bytes"), ("stats slabs", "total_malloced")] {
            self.send([format!("{report}\r\n")])?;
            loop {
                match self.line()?.split(' ').collect::<Vec<_>>()[..] {
                    ["STAT", stat, value] if stat == name => bytes += value.parse::<f64>()?,
                    ["STAT", ..] => {}
                    _ => break,
                }
            }
        }
        Ok(bytes)
    }

    fn send(&mut self, requests: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Result<()> {
        let mut bytes = Vec::new();
        for request in requests {
            bytes.extend_from_slice(request.as_ref());
        }
        Ok(self.stream.get_mut().write_all(&bytes)?)
    }

    fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        ensure!(self.stream.read_line(&mut line)? > 0, "memcached hung up");
        line.truncate(line.trim_end().len());
        Ok(line)
    }

    fn data(&mut self, length: &str) -> Result<Vec<u8>> {
        let mut data = vec![0; length.parse::<usize>()? + 2];
        self.stream.read_exact(&mut data)?;
        data.truncate(data.len() - 2);
        Ok(data)
    }

    fn answer(&mut self) -> Result<Answer> {
        let line = self.line()?;
        let ["VA", length, cas, ref flags @ ..] = line.split(' ').collect::<Vec<_>>()[..] else {
            bail!("mg answered {line}");
        };
        let value = self.data(length)?;
        Ok(match flags {
            [] => Answer::Hit(value),
            ["W"] => Answer::Miss(cas.strip_prefix('c').context("no CAS value")?.into()),
            ["Z"] => Answer::Wait,
            _ => bail!("mg answered {line}"),
        })
    }

    /// How many of the next `count` replies say that the command took effect.
    fn count_done(&mut self, count: usize) -> Result<usize> {
        let mut done = 0;
        for _ in 0..count {
            match self.line()?.as_str() {
                "HD" => done += 1,
                "EX" | "NF" => {}
                other => bail!("memcached answered {other}"),
            }
        }
        Ok(done)
    }
}

impl Cache for Meta {
    fn read(&mut self, keys: &[String]) -> Result<Vec<Answer>> {
        let lease = self.lease_seconds;
        self.send(keys.iter().map(|key| format!("mg {key} v c N{lease}\r\n")))?;
        keys.iter().map(|_| self.answer()).collect()
    }

    /// The meta commands have no batch, but the classic `get` has.
    fn read_batches(&mut self, keys: &[String]) -> Result<Vec<Answer>> {
        self.send((keys.chunks(BATCH)).map(|batch| format!("get {}\r\n", batch.join(" "))))?;
        let mut answers = Vec::new();
        for batch in keys.chunks(BATCH) {
            let mut line = self.line()?;
            for key in batch {
                let mut answer = Answer::Wait;
                if let ["VALUE", found, _, length] = line.split(' ').collect::<Vec<_>>()[..]
                    && found == key
                {
                    let value = self.data(length)?;
                    if !value.is_empty() {
                        answer = Answer::Hit(value);
                    }
                    line = self.line()?;
                }
                answers.push(answer);
            }
            ensure!(line == "END", "get answered {line}");
        }
        Ok(answers)
    }

    fn fill(&mut self, keys: &[String], tokens: &[Token], value: &[u8]) -> Result<usize> {
        self.send(keys.iter().zip(tokens).map(|(key, cas)| {
            let head = format!("ms {key} {} T{TTL_SECONDS} C", value.len());
            [head.as_bytes(), cas, b"\r\n", value, b"\r\n"].concat()
        }))?;
        self.count_done(keys.len())
    }

    fn invalidate(&mut self, keys: &[String]) -> Result<()> {
        self.send(keys.iter().map(|key| format!("md {key}\r\n")))?;
        self.count_done(keys.len()).map(drop)
    }
}
