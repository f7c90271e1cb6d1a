//! The usual recipe, with no module: GET, SET after a miss, and DEL after a commit.

use std::thread;

use fastrand::Rng;
use testkit::{Protocol, cmd};

use super::wire::Request;
use super::{Client, Habits, Intent, World, Written, read_of};
use crate::history::{Force, History, MS, Node, Scope, Via};
use crate::source::{Key, value_of};

const KEY: Key = Key(0);
const ROUNDS: usize = 300;

/// Two readers and a writer share one key for about a second, with no fault at all.
pub fn record(server: Node, rng: &mut Rng) -> History {
    let world = &World::new(vec![server], Habits::Usual);
    let mut history = History::default();
    thread::scope(|threads| {
        let clients = [read, read, write].map(|role| {
            let client = Client::new(world, Protocol::Resp2, rng.fork());
            threads.spawn(move || client.play(role))
        });
        for client in clients {
            history.merge(client.join().expect("a client's history"));
        }
    });
    history
}

fn read(client: &mut Client) {
    for _ in 0..ROUNDS {
        let answer = client.wire.run(Request::new(KEY, cmd!("GET", KEY.name())));
        let value = answer.reply.expect("a reply to GET").bulk();
        let reply = testkit::Read {
            status: if value.is_some() { "hit" } else { "miss" }.into(),
            value,
            token: None,
            version: None,
            age: -1,
        };
        let read = read_of(KEY, answer.call, Via::Get, &reply);
        client.history.reads.push(read);
        let mut load = client.load(KEY);
        client.rest(5);
        if !read.has_value() && load.row.exists {
            let written = Written { ttl: 30_000 * MS, version: None, tagged: false };
            let set = cmd!("SET", KEY.name(), value_of(load.id), "PX", written.ttl / MS);
            load.write = written.answered(&client.wire.run(Request::new(KEY, set)));
            client.history.loads.push(load);
        }
    }
}

fn write(client: &mut Client) {
    for _ in 0..ROUNDS {
        client.world.source.commit(KEY);
        let answer = client.wire.run(Request::new(KEY, cmd!("DEL", KEY.name())));
        client.invalidated(Intent::new(Scope::Key(KEY), Force::Delete), &answer);
        client.rest(5);
    }
}
