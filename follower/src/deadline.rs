//! Time-outs that say what took too long.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};

pub async fn within<T>(limit: Duration, doing: &'static str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let result = tokio::time::timeout(limit, work).await;
    result.unwrap_or_else(|_| Err(anyhow!("no answer within {limit:?}"))).context(doing)
}
