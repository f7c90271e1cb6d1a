//! Server CPU for every command and option.

use anyhow::Result;

use crate::{
    measure::{distinct_ids, median},
    report::{Report, Table, number, progress},
    row,
    server::{Program, Server},
    wire::{self, DEPTH, Driver, VALUE_BYTES},
};
use State::{Building, Filtered, Fresh, Held, Leased, Missing, Stale, Text};

const ROUNDS: usize = 3;
const PIPELINED: usize = 2000;
const ONE_AT_A_TIME: usize = 200;

/// What the keys hold when the command arrives.
#[derive(Clone, Copy)]
enum State {
    Missing,
    /// A plain string.
    Text,
    /// A value at version 5.
    Fresh,
    Stale,
    Leased,
    Held,
    /// Nothing, and a filter is being built.
    Building,
    /// Nothing, and each command has a prefix with a committed filter.
    Filtered,
}

/// A state, a command without its `CACHEASIDE.`, and its reply. A command in lower case is native.
/// `key`, `keys` (ten of them), `value`, `tag`, `prefix` and `token` stand for each call's own.
#[rustfmt::skip]
const CASES: &[(State, &str, &str)] = &[
    (Text, "get key", "text"),
    (Missing, "set key value EX 300", "OK"),
    (Text, "del key", "1"),
    (Fresh, "GET key", "hit"),
    (Fresh, "GET key BLOCK 1000 LEASE 5000 BOUND", "hit"),
    (Fresh, "GET key NOSTALE", "hit"),
    (Fresh, "GET key MAXAGE 60000", "hit"),
    (Fresh, "GET key MINVERSION 5", "hit"),
    (Fresh, "GET key EARLY", "hit"),
    (Fresh, "GET key RELOAD", "hit+token"),
    (Stale, "GET key", "stale+token"),
    (Stale, "GET key NOSTALE", "miss"),
    (Missing, "GET key", "miss"),
    (Missing, "GET key LEASE 5000", "miss"),
    (Missing, "GET key LEASE 0", "miss"),
    (Missing, "GET key BOUND", "miss"),
    (Leased, "GET key", "wait"),
    (Fresh, "MGET 10 keys", "hit"),
    (Missing, "MGET 10 keys", "miss"),
    (Fresh, "PEEK key", "hit"),
    (Missing, "PEEK key", "miss"),
    (Leased, "SET key value TOKEN token", "OK"),
    (Leased, "SET key value TOKEN token VERSION 6", "OK"),
    (Leased, "SET key value TOKEN token EX 300 GRACE 1000 JITTER 20", "OK"),
    (Leased, "SET key value TOKEN token PX 300000", "OK"),
    (Leased, "SET key value TOKEN token TAG tag TAG b TAG c", "OK"),
    (Fresh, "SET key value TOKEN 1", "FENCED"),
    (Fresh, "SET key value VERSION 6", "OK"),
    (Fresh, "SET key value VERSION 4", "OUTDATED"),
    (Fresh, "SET key value VERSION 6 IFVERSION 5", "OK"),
    (Fresh, "SET key value VERSION 6 IFVERSION 4", "CONFLICT"),
    (Missing, "SET key value FORCE", "OK"),
    (Leased, "SETNULL key TOKEN token", "OK"),
    (Leased, "EXTEND key token LEASE 20000", "1"),
    (Leased, "RELEASE key token", "1"),
    (Leased, "FAIL key token BACKOFF 5000", "1"),
    (Fresh, "INVALIDATE key", "1"),
    (Missing, "INVALIDATE key", "0"),
    (Leased, "INVALIDATE key", "1"),
    (Fresh, "INVALIDATE key SOFT", "1"),
    (Fresh, "INVALIDATE key VERSION 6", "1"),
    (Fresh, "HOLD key PX 5000", "token"),
    (Held, "INVALIDATE key HOLD token", "0"),
    (Missing, "PURGE TAG tag", "OK"),
    (Missing, "PURGE TAG tag SOFT", "OK"),
    (Missing, "PURGE TAG tag LOCAL", "OK"),
    (Missing, "PURGE PREFIX prefix", "OK"),
    (Missing, "FILTER BEGIN prefix 1000 ERROR 0.01", "token"),
    (Building, "FILTER ADD token key", "OK"),
    (Building, "FILTER COMMIT token EX 300", "OK"),
    (Filtered, "FILTER DROP prefix", "1"),
    (Missing, "FILTER LIST", "list"),
    (Fresh, "INSPECT key", "list"),
    (Fresh, "INSPECT key JSON", "text"),
    (Leased, "LEASES COUNT 10", "list"),
    (Missing, "STATS", "list"),
    (Missing, "info cacheaside", "text"),
];

impl State {
    fn name(self) -> &'static str {
        match self {
            Missing => "no entry",
            Text => "a string",
            Fresh => "fresh",
            Stale => "stale",
            Leased => "leased",
            Held => "held",
            Building => "a build",
            Filtered => "a filter",
        }
    }

    /// Puts these ids in this state, and returns a token for each where the state has one.
    fn enter(self, driver: &mut Driver, ids: &[usize]) -> Result<Vec<String>> {
        let each = |template: &'static str| ids.iter().map(move |&id| line(template, id, ""));
        match self {
            Missing => {}
            Text => driver.send(each("set key value EX 300"), "OK")?,
            Fresh => driver.send(each("SET key value VERSION 5 GRACE 60000"), "OK")?,
            Stale => {
                Fresh.enter(driver, ids)?;
                driver.send(each("INVALIDATE key SOFT"), "1")?;
            }
            Leased => return driver.tokens(each("GET key"), "miss"),
            Held => return driver.tokens(each("HOLD key PX 60000"), "token"),
            Building => return driver.tokens(each("FILTER BEGIN prefix 1000"), "token"),
            Filtered => {
                let builds = Building.enter(driver, ids)?;
                let commit = |build: &String| line("FILTER COMMIT token EX 300", 0, build);
                driver.send(builds.iter().map(commit), "OK")?;
            }
        }
        Ok(Vec::new())
    }
}

fn line(template: &str, id: usize, token: &str) -> String {
    let words = template.split(' ').map(|word| match word {
        "key" | "prefix" | "tag" => wire::key(id),
        "keys" => wire::keys(id * 10..id * 10 + 10),
        "value" => wire::value(VALUE_BYTES),
        "token" => token.into(),
        _ => word.into(),
    });
    let native = template.starts_with(char::is_lowercase);
    let module = if native { "" } else { "CACHEASIDE." };
    module.to_string() + &words.collect::<Vec<_>>().join(" ")
}

/// On a new server, so that no case pays for the leases, purges and filters of another.
fn time(program: &Program, case: (State, &str, &str), depths: &[usize]) -> Result<Vec<f64>> {
    let (state, template, expected) = case;
    let policy = r#"cacheaside.policies '{"":{"max-refreshes":100000}}'"#;
    let server = Server::start(program, &[policy])?;
    let mut driver = server.driver()?;
    let keys_a_call = if template.ends_with("keys") { 10 } else { 1 };
    let mut unused = 0;
    let mut round = |depth: usize| {
        let calls = match template.starts_with("FILTER") || depth == 1 {
            true => ONE_AT_A_TIME,
            false => PIPELINED / keys_a_call,
        };
        let ids: Vec<usize> = distinct_ids(calls, calls).iter().map(|id| unused + id).collect();
        unused += calls;
        let keys = ids.iter().flat_map(|id| id * keys_a_call..(id + 1) * keys_a_call);
        driver.depth = DEPTH;
        let tokens = state.enter(&mut driver, &keys.collect::<Vec<_>>())?;
        let token = |index| tokens.get(index).map_or("", String::as_str);
        driver.depth = depth;
        let lines = (ids.iter().enumerate()).map(|(index, &id)| line(template, id, token(index)));
        driver.cost(lines, expected)
    };
    round(DEPTH)?;
    let mut figure = |&depth: &usize| {
        let rounds: Result<Vec<f64>> = (0..ROUNDS).map(|_| round(depth)).collect();
        Ok(median(&rounds?))
    };
    depths.iter().map(&mut figure).collect()
}

pub fn run(programs: &[Program]) -> Result<Report> {
    let mut head = row!["command", "finds", "answers"];
    head.push(format!("{}, one at a time", programs[0].name));
    head.extend(programs.iter().map(|program| program.name.clone()));
    let mut table = Table::new(head);
    for (index, &case) in CASES.iter().enumerate() {
        let (state, template, expected) = case;
        if index % 10 == 0 {
            progress(format!("command {} of {}", index + 1, CASES.len()));
        }
        let mut costs = time(&programs[0], case, &[DEPTH, 1])?;
        costs.reverse();
        for program in &programs[1..] {
            costs.extend(time(program, case, &[DEPTH])?);
        }
        let cells = row![format!("`{template}`"), state.name(), expected];
        table.add(cells.into_iter().chain(costs.into_iter().map(number)).collect());
    }
    Ok(table.into())
}
