//! Time-outs that say what took too long.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};

pub async fn limited<T, E: Into<anyhow::Error>>(
    limit: Duration,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T> {
    tokio::time::timeout(limit, work).await.map_err(|_| anyhow!("no answer within {limit:?}"))?.map_err(Into::into)
}

pub async fn within<T>(limit: Duration, doing: &'static str, work: impl Future<Output = Result<T>>) -> Result<T> {
    limited(limit, work).await.context(doing)
}
