//! The replication slot, which keeps the server's WAL for the follower.

use std::time::Duration;

use anyhow::{Result, bail};
use pgwire_replication::Lsn;

use super::sql::Sql;

pub struct Slot {
    /// The server sends no commit from before it, whatever it is asked for.
    pub confirmed: Lsn,
    /// The server's process that is sending from it.
    pub sender: Option<i32>,
    /// The server has removed WAL or catalog rows that it needs.
    pub is_invalidated: bool,
    /// Slots' names are shared by all of a server's databases.
    pub is_of_this_database: bool,
}

impl Slot {
    pub async fn read(sql: &Sql, name: &str) -> Result<Option<Self>> {
        const QUERY: &str = "
            SELECT coalesce(confirmed_flush_lsn, '0/0')::text, active_pid,
                wal_status IS NOT DISTINCT FROM 'lost' OR restart_lsn IS NULL OR confirmed_flush_lsn IS NULL
                    OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL,
                coalesce(database = current_database() AND plugin = 'pgoutput', false)
            FROM pg_replication_slots s WHERE slot_name = $1";
        let Some(row) = sql.rows(QUERY, &[&name]).await?.pop() else { return Ok(None) };
        Ok(Some(Self {
            confirmed: row.get::<_, &str>(0).parse()?,
            sender: row.get(1),
            is_invalidated: row.get(2),
            is_of_this_database: row.get(3),
        }))
    }

    /// Ends whatever reads from the slot: a follower that is frozen or cut off may hold it for long.
    pub async fn take_over(sql: &Sql, name: &str) -> Result<Option<Self>> {
        for _ in 0..100 {
            match Self::read(sql, name).await? {
                Some(Self { is_of_this_database: false, .. }) => bail!("the slot {name} is not this follower's"),
                Some(Self { sender: Some(pid), .. }) => sql.rows("SELECT pg_terminate_backend($1)", &[&pid]).await?,
                free => return Ok(free),
            };
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
        bail!("another process holds on to the slot {name}")
    }

    pub async fn remove(sql: &Sql, name: &str) -> Result<()> {
        sql.rows("SELECT pg_drop_replication_slot($1)", &[&name]).await.map(drop)
    }
}
