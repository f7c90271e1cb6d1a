//! What a test asks of an existence filter.

use testkit::{Conn, Reply, cmd, eventually_some};

/// Whether the reply to a PEEK says "no such row".
pub fn is_denial(reply: &Reply) -> bool {
    let read = reply.read();
    read.status == "hit" && read.value.is_none()
}

/// Those of the keys that are said to have no row.
pub fn denied<K: AsRef<str>>(conn: &mut Conn, keys: impl IntoIterator<Item = K>) -> Vec<String> {
    let keys = Vec::from_iter(keys.into_iter().map(|key| key.as_ref().to_owned()));
    let peek = |keys: &[String]| conn.pipeline(keys.iter().map(|key| cmd!("CACHEASIDE.PEEK", key)));
    let replies = Vec::from_iter(keys.chunks(1000).flat_map(peek));
    keys.into_iter().zip(replies).filter(|(_, reply)| is_denial(reply)).map(|(key, _)| key).collect()
}

/// The id of the prefix's filter, if that answers for all the server's slots.
pub fn answering(conn: &mut Conn, prefix: &str) -> Option<String> {
    let listed = Vec::from_iter(conn.run("CACHEASIDE.FILTER LIST").items().iter().map(Reply::map));
    let mut own = listed.iter().filter(|it| it["prefix"].text() == prefix && it["state"].to::<String>() == "answering");
    own.find(|it| it["slots_missed"].to::<Option<u64>>().unwrap_or(0) == 0).map(|it| it["id"].to())
}

/// Waits for a filter other than `old`, and gives its id.
#[track_caller]
pub fn built(conn: &mut Conn, prefix: &str, old: Option<&str>) -> String {
    eventually_some(&format!("a filter of {prefix} is built"), || {
        answering(conn, prefix).filter(|id| Some(id.as_str()) != old)
    })
}

/// Has the filters of these prefixes built by a scan that starts after this call.
#[track_caller]
pub fn rebuild(conn: &mut Conn, prefixes: &[&str]) {
    prefixes.iter().for_each(|prefix| _ = conn.run(cmd!("CACHEASIDE.FILTER", "DROP", *prefix)).int());
    prefixes.iter().for_each(|prefix| _ = built(conn, prefix, None));
}
