//! Notices that the source's address has come to lead to another server.
//!
//! A failover may leave the old primary writable, with the session's connections still on it.

use std::time::Duration;

use anyhow::{Result, anyhow};

use crate::check::explain;

const PERIOD: Duration = Duration::from_secs(2);

/// Ends once `is_same`, which asks on a new connection, says no.
///
/// A failure to ask is only logged: a database that is out of connections needs its cache most.
pub async fn moved(is_same: impl AsyncFn() -> Result<bool>) -> anyhow::Error {
    let mut has_warned = false;
    loop {
        tokio::time::sleep(PERIOD).await;
        let answer = is_same().await;
        match &answer {
            Ok(false) => return anyhow!("the source now leads to another server"),
            Err(error) if !has_warned => log::warn!("cannot tell whether the source has moved: {}", explain(error)),
            _ => {}
        }
        has_warned = answer.is_err();
    }
}
