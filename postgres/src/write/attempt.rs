//! Whether the transaction of an interrupted driver has committed.

use std::time::Duration;

use headrace_plan::Result;
use serde::{Deserialize, Serialize};

use crate::session::Session;

const POLL: Duration = Duration::from_millis(20);
const STARTED: &str = "extract(epoch FROM pg_postmaster_start_time())::text";

/// Names a transaction, and holds no secret.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Attempt {
    transaction: i64,
    server_started: String,
    /// Set once only the commit is left.
    pub(super) rows: Option<u64>,
}

impl Attempt {
    pub(super) async fn of(session: &Session) -> Result<Self> {
        let row = session.row(&format!("SELECT txid_current(), {STARTED}"), &[]).await?;
        Ok(Self { transaction: row.get(0), server_started: row.get(1), rows: None })
    }

    /// How many rows it committed to `table`. If it is still open, it is ended first.
    pub(super) async fn settle(&self, session: &Session, table: &str) -> Result<Option<u64>> {
        // Rows and sessions show only the lower half of the number.
        let short = (self.transaction as u32).to_string();
        if session.row(&format!("SELECT {STARTED}"), &[]).await?.get::<_, &str>(0) != self.server_started {
            // After a crash or a failover the number may have been given out again, so only its rows tell.
            if self.rows.is_none()
                || !session.row("SELECT to_regclass($1) IS NOT NULL", &[&table]).await?.get::<_, bool>(0)
            {
                return Ok(None);
            }
            let sql = format!("SELECT EXISTS (SELECT FROM {table} WHERE xmin::text = $1)");
            let has_rows: bool = session.row(&sql, &[&short]).await?.get(0);
            return Ok(self.rows.filter(|_| has_rows));
        }
        let sql = "SELECT CASE WHEN $1 < txid_current() THEN txid_status($1) END";
        loop {
            match session.row(sql, &[&self.transaction]).await?.get::<_, Option<&str>>(0) {
                Some("in progress") => {}
                status => return Ok(self.rows.filter(|_| status == Some("committed"))),
            }
            let end = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
                       WHERE backend_xid::text = $1 AND usename = session_user";
            session.rows(end, &[&short]).await?;
            tokio::time::sleep(POLL).await;
        }
    }
}
