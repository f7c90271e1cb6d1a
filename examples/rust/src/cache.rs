//! The read-through loop.

use redis::{Connection, RedisError, cmd};

#[derive(Debug, PartialEq)]
pub enum Error<E> {
    /// There is no value, and the source must not be asked for one: answer 503.
    Unavailable,
    Load(E),
    Redis(RedisError),
}

/// Status, value, token, version and age.
pub type Reply = (String, Option<Vec<u8>>, Option<u64>, Option<u64>, i64);

/// Returns the key's value, from `load` if need be. `None` means "no such row".
///
/// The caller has the connection to itself until the write-back, so it can block at once, and
/// BOUND frees the key if it dies. Neither is true of a multiplexed connection.
pub fn get<E>(
    redis: &mut Connection,
    key: &str,
    load: impl FnOnce() -> Result<Option<Vec<u8>>, E>,
) -> Result<Option<Vec<u8>>, Error<E>> {
    let (status, value, token, ..): Reply =
        cmd("CACHEASIDE.GET").arg((key, "BLOCK", 15_000, "BOUND")).query(redis).map_err(Error::Redis)?;
    if status == "wait" || status == "unavailable" {
        return Err(Error::Unavailable);
    }
    let Some(token) = token else { return Ok(value) };

    let loaded = load();
    let ended = match &loaded {
        Ok(Some(value)) => cmd("CACHEASIDE.SET").arg(key).arg(value).arg(("TOKEN", token)).exec(redis),
        Ok(None) => cmd("CACHEASIDE.SETNULL").arg((key, "TOKEN", token)).exec(redis),
        Err(_) => cmd("CACHEASIDE.FAIL").arg((key, token)).exec(redis),
    };
    // Stored or fenced, the value is right for this caller.
    if let Err(error) = ended {
        eprintln!("cache: ending the load of {key:?}: {error}");
    }
    loaded.map_err(Error::Load)
}
