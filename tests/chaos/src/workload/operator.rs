//! The operator, who purges tags and prefixes and keeps rebuilding a filter over keys that are also loaded.

use std::sync::atomic::Ordering::SeqCst;

use testkit::cmd;

use super::wire::{Failure, Kind, Request};
use super::{Client, Intent};
use crate::history::{Force, Load, MS, Outcome, Scope, Time, Write};
use crate::source::{Family, Key, PREFIXES, TAGS, prefix_name, tag_name};

/// A cluster keeps trying to deliver a purge for this long.
const DELIVERY: Time = 2_500 * MS;

pub fn run(client: &mut Client) {
    while client.rest(4) {
        if !client.world.purge_often.load(SeqCst) && !client.chance(3) {
            continue;
        }
        if !client.world.routes.is_cluster() && client.chance(10) {
            build_filter(client);
        } else {
            purge(client);
        }
    }
}

fn purge(client: &mut Client) {
    let mut command = cmd!("CACHEASIDE.PURGE");
    let force = client.one_of(&[Force::Hard, Force::Hard, Force::Soft]);
    command.arg((force == Force::Soft).then_some("SOFT"));
    let mut scopes = Vec::new();
    for _ in 0..client.rng.u8(1..3) {
        let (tag, prefix) = (client.rng.u16(..TAGS), client.rng.u16(..PREFIXES));
        if client.chance(85) {
            command.arg(("TAG", tag_name(tag)));
            scopes.push(Scope::Tag(tag));
        } else {
            command.arg(("PREFIX", prefix_name(prefix)));
            scopes.push(Scope::Prefix(prefix));
        }
    }
    let mut answer =
        client.wire.run(Request { bucket: Key::pick(&mut client.rng).bucket(), command, kind: Kind::ClusterWide });
    if client.world.routes.is_cluster() && answer.reply == Err(Failure::Unknown) {
        answer.call.done += DELIVERY;
    }
    for scope in scopes {
        client.invalidated(Intent::new(scope, force), &answer);
    }
}

/// To the checker, a filter is one load of "no such row" for each key that it leaves out.
fn build_filter(client: &mut Client) -> Option<()> {
    let building = |command| Request { bucket: 0, command, kind: Kind::Building };
    let keys: Vec<_> = Key::all().filter(|k| k.family() == Family::Filtered).collect();
    let prefix = format!("{}:", Family::Filtered.name());
    let begin = cmd!("CACHEASIDE.FILTER", "BEGIN", prefix, keys.len());
    let begun = client.wire.run(Request::new(Key(0), begin));
    let id = begun.reply.ok()?.text();

    let scan = keys.into_iter().map(|key| client.load(key));
    let (present, absent): (Vec<_>, Vec<_>) = scan.partition(|load| load.row.exists);
    let names: Vec<_> = present.iter().map(|load| load.key.name()).collect();
    let add = cmd!("CACHEASIDE.FILTER", "ADD", id, names);
    client.wire.run(building(add)).reply.ok()?;

    if client.chance(10) {
        client.wire.run(building(cmd!("CACHEASIDE.FILTER", "ABORT", id)));
        return None;
    }
    let ttl = client.one_of(&[300, 5_000]) * MS;
    let commit = cmd!("CACHEASIDE.FILTER", "COMMIT", id, "PX", ttl / MS);
    let write = Write {
        call: client.wire.run(building(commit)).call,
        ttl,
        version: None,
        tagged: false,
        outcome: Outcome::Filtered,
    };
    let claims = absent.into_iter().map(|load| Load { began: begun.call.done, write: Some(write), ..load });
    client.history.loads.extend(claims);
    Some(())
}
