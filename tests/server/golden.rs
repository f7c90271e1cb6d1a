//! Bytes that earlier releases stored load whole, and a newer format is refused clearly.
//!
//! The files in tests/golden never change. Their values are fresh until December 2036.

use std::fs;
use std::path::Path;

use testkit::{Conn, Server, cmd};

use crate::bulk::*;
use crate::cache::*;

const RDB: &str = "dump.rdb";
const AOF: [&str; 3] = [
    "appendonlydir/appendonly.aof.manifest",
    "appendonlydir/appendonly.aof.2.base.aof",
    "appendonlydir/appendonly.aof.2.incr.aof",
];
const DECADE: i64 = 315_360_000_000;

fn golden(name: &str) -> Vec<u8> {
    golden_in("format-1", name)
}

fn golden_in(folder: &str, name: &str) -> Vec<u8> {
    fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden").join(folder).join(name)).unwrap()
}

/// Starts a server from these files, or gives its log.
fn start_from(files: &[(&str, Vec<u8>)]) -> Result<Server, String> {
    let aof = if files[0].0 == RDB { "no" } else { "yes" };
    let mut server = Server::builder().config(format!("{TRUST}\nappendonly {aof}")).start();
    server.kill();
    for (name, bytes) in files {
        fs::write(server.dir().join(name), bytes).unwrap();
    }
    server.try_restart().map(|()| server)
}

#[track_caller]
fn assert_value_is_whole(c: &mut Conn) {
    assert_eq!(c.peek("value").hit(b"Ada\0\xff").version, Some(i64::MAX as u64));
    let entry = c.call("INSPECT", "value").map();
    assert_eq!(entry["tags"].to::<Vec<String>>(), ["a", "b"]);
    assert_eq!(entry["ttl_ms"].int(), DECADE);
    assert_eq!(entry["gone_in_ms"].int() - entry["fresh_left_ms"].int(), 60_000);
    c.purge("TAG b");
    c.assert_uncached("value");
}

#[track_caller]
fn assert_all_is_whole(server: &Server) {
    let mut c = server.connect();
    assert!(c.run("PTTL value").int() > 0);
    assert_value_is_whole(&mut c);
    assert_eq!(c.peek("plain").hit("").version, None);
    assert_eq!(c.peek("softened").stale("v").version, Some(2));
    let null = c.peek("null");
    assert_eq!((null.is("hit").version, &null.value), (Some(3), &None));
    assert_eq!(c.statuses("invalidated purged user:1 held"), "miss miss stale miss");
    c.run("SELECT 1").ok();
    c.peek("elsewhere").hit("v");
    assert!(!server.log().contains("CRITICAL"), "{}", server.log());
}

#[test]
fn an_rdb_of_format_1_loads_whole() {
    assert_all_is_whole(&start_from(&[(RDB, golden(RDB))]).unwrap());
}

#[test]
fn an_aof_of_format_1_loads_whole() {
    assert_all_is_whole(&start_from(&AOF.map(|name| (name, golden(name)))).unwrap());
}

#[test]
fn a_dump_of_format_1_restores_whole() {
    let (_server, mut c) = start_with(TRUST);
    c.run(cmd!("RESTORE", "value", 0, golden("value.dump"))).ok();
    assert_value_is_whole(&mut c);
    // A hold lasts an hour at most, so all that is left to see is that it decodes.
    c.restore("held", &golden("held.dump")).ok();
}

#[track_caller]
fn assert_buffer_is_whole(c: &mut Conn) {
    let row = |id: &[u8], kind: &[u8], value: &[u8]| [id, kind, value].map(<[u8]>::to_vec).to_vec();
    let first = vec![row(b"sum", b"add", b"-9223372036854775808"), row(b"\0\xff", b"put", b"Ada\0\xff")];
    let second = vec![row(b"open", b"add", b"3"), row(b"", b"put", b"")];
    for (name, rows) in [("1798904573000-9223372036854775807-0", first), ("1798904574000-3-0", second)] {
        assert_eq!(c.call("BUFCLAIM", "buffer").to::<(String, Vec<Vec<Vec<u8>>>)>(), (name.into(), rows));
        assert_eq!(c.call("BUFSAVED", format!("buffer {name}")).int(), 1);
    }
    assert!(!c.exists("buffer"));
}

#[test]
fn a_buffer_of_format_1_loads_whole_from_each_kind_of_file() {
    let file = |name| (name, golden_in("buffer-format-1", name));
    for files in [&[file(RDB)][..], &AOF.map(file)] {
        assert_buffer_is_whole(&mut start_from(files).unwrap().connect());
    }
    let (_server, mut c) = start();
    c.restore("buffer", &file("buffer.dump").1).ok();
    assert_buffer_is_whole(&mut c);
    assert_says_upgrade(&c.run(cmd!("CACHEASIDE.BUFAPPLY", "buffer", "PAGE", [200_u8, 1, 2])).error());
}

/// The format, then the id of the process that saved the golden files. Every header starts so.
fn header_start() -> Vec<u8> {
    // Before it: the server's type (1), the module's id (9), an opcode (1) and a length (1 or 2).
    let dump = golden("value.dump");
    let at = 12 + usize::from(dump[11] >= 0x40);
    dump[at..at + 9].to_vec()
}

/// The same bytes, with every entry marked as a format far in the future.
fn from_the_future(mut bytes: Vec<u8>) -> Vec<u8> {
    let start = header_start();
    assert_eq!(start[0], 1);
    while let Some(at) = bytes.windows(start.len()).position(|window| window == start) {
        bytes[at] = 200;
    }
    bytes
}

#[track_caller]
fn assert_says_upgrade(text: &str) {
    assert!(text.contains("format 200") && text.contains("upgrade"), "{text}");
}

#[test]
fn a_dump_or_an_applied_entry_of_a_newer_format_is_refused() {
    let (server, mut c) = start();
    c.run("DEBUG SET-SKIP-CHECKSUM-VALIDATION 1").ok();
    c.store("k v");
    assert!(c.restore("k", &from_the_future(golden("value.dump"))).is_error());
    assert_says_upgrade(&server.log());
    assert_says_upgrade(&c.run(cmd!("CACHEASIDE.APPLY", "k", [200_u8, 1, 2], "v")).error());
    c.get("k").hit("v");
}

#[test]
fn a_server_does_not_start_from_an_rdb_of_a_newer_format_and_says_why() {
    let mut rdb = from_the_future(golden(RDB));
    // A checksum of zero is not checked.
    let end = rdb.len();
    rdb[end - 8..].fill(0);
    assert_says_upgrade(&start_from(&[(RDB, rdb)]).err().expect("a refusal"));
}

#[test]
fn a_change_of_a_newer_format_in_the_aof_leaves_a_miss_and_not_the_value_before_it() {
    let [manifest, base, changes] = AOF.map(|name| (name, golden(name)));
    // The base again, as later writes over the same keys.
    let changes = (changes.0, from_the_future(base.1.clone()));
    let server = start_from(&[manifest, base, changes]).unwrap();
    assert_says_upgrade(&server.log());
    assert_eq!(server.connect().statuses("value plain"), "miss miss");
}
