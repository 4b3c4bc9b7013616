//! One open connection.

use std::error::Error as _;
use std::time::Duration;

use datafusion::common::runtime::SpawnedTask;
use futures::FutureExt;
use headrace_plan::{Error, Result};
use itertools::Itertools;
use postgres_protocol::escape::escape_literal;
use tokio_postgres::config::SslMode as Encryption;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Config, Row};

use crate::connection::Connection;
use crate::roots;
use crate::tls::SslMode;

/// The class of a failure that may pass, so that a task is worth another try.
pub const CONNECTION_FAILED: &str = "FAILED_JDBC.CONNECTION";
const KEEPALIVE: Duration = Duration::from_secs(60);

/// Dropping it cuts the connection, which ends its transaction.
pub struct Session {
    pub client: Client,
    traffic: SpawnedTask<()>,
}

impl Session {
    pub async fn open(connection: &Connection) -> Result<Self> {
        // The client's futures nest deeply, and every caller's would too.
        Self::open_in_mode(connection).boxed().await
    }

    async fn open_in_mode(connection: &Connection) -> Result<Self> {
        roots::check(connection)?;
        let (first, second) = match connection.ssl_mode {
            _ if connection.host.starts_with('/') => (Encryption::Disable, None),
            SslMode::Disable => (Encryption::Disable, None),
            SslMode::Allow => (Encryption::Disable, Some(Encryption::Require)),
            SslMode::Prefer => (Encryption::Prefer, Some(Encryption::Disable)),
            SslMode::Require | SslMode::VerifyCa | SslMode::VerifyFull => (Encryption::Require, None),
        };
        let attempts = async {
            match (Self::connect(connection, first).await, second) {
                (Err(error), Some(second)) => Self::connect(connection, second).await.map_err(|_| error),
                (opened, _) => opened,
            }
        };
        let seconds = connection.connect_timeout;
        let opened = match seconds {
            0 => attempts.await,
            _ => tokio::time::timeout(Duration::from_secs(seconds), attempts).await.unwrap_or_else(|_| {
                Err(Error::runtime(CONNECTION_FAILED, format!("No answer came within {seconds} s.")))
            }),
        };
        opened.map_err(|error| {
            let message = format!("Cannot connect to {connection} as `{}`. {}", connection.user, error.message);
            Error { message, ..error }
        })
    }

    async fn connect(connection: &Connection, encryption: Encryption) -> Result<Self> {
        let mut config = Config::new();
        config.host(&connection.host).port(connection.port).dbname(&connection.database).user(&connection.user);
        config.application_name(&connection.application_name).ssl_mode(encryption).keepalives_idle(KEEPALIVE);
        if let Some(password) = &connection.password {
            config.password(password);
        }
        if let Some(options) = &connection.options {
            config.options(options);
        }
        let (client, traffic) =
            config.connect(connection.roots.connector(connection.ssl_mode)?).await.map_err(fault)?;
        // The client's next request meets any failure.
        let session = Self { client, traffic: SpawnedTask::spawn(async move { drop(traffic.await) }) };
        if let Some(path) = &connection.search_path {
            session.rows("SELECT set_config('search_path', $1, false)", &[path]).await?;
        }
        Ok(session)
    }

    /// `kind` follows `BEGIN`. Settings end with the transaction, so a pool can share the server's connection.
    pub async fn begin(&self, kind: &str, zone: &str) -> Result<()> {
        // PostgreSQL reads the sign of an offset in text the other way round.
        let offset = zone.trim_start_matches("UTC").trim_start_matches("GMT").trim_start_matches("UT");
        let zone = match offset.starts_with(['+', '-']) {
            true if offset.contains(':') => format!("INTERVAL {}", escape_literal(offset)),
            true if offset.len() == 5 => format!(
                "INTERVAL {}",
                escape_literal(&offset.chars().chunks(3).into_iter().map(String::from_iter).join(":"))
            ),
            true => format!("INTERVAL {} HOUR", escape_literal(offset)),
            false => escape_literal(if zone == "Z" { "UTC" } else { zone }),
        };
        self.run(&format!(
            "BEGIN {kind}; SET LOCAL TIME ZONE {zone}; SET LOCAL DateStyle = ISO; \
             SET LOCAL idle_in_transaction_session_timeout = 0"
        ))
        .await
    }

    /// Only for text of our own, since it may hold several statements.
    pub async fn run(&self, sql: &str) -> Result<()> {
        self.client.batch_execute(sql).await.map_err(fault)
    }

    pub async fn rows(&self, sql: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>> {
        self.client.query(sql, parameters).await.map_err(fault)
    }

    pub async fn row(&self, sql: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<Row> {
        self.client.query_one(sql, parameters).await.map_err(fault)
    }

    /// Ends a transaction that has changed nothing, and says goodbye.
    pub async fn close(self) {
        let _ = self.run("ROLLBACK").await;
        drop(self.client);
        let _ = self.traffic.join().await;
    }
}

pub fn fault(error: tokio_postgres::Error) -> Error {
    let Some(refusal) = error.as_db_error() else {
        let causes = std::iter::successors(error.source(), |cause| (*cause).source()).map(|cause| format!(": {cause}"));
        return Error::runtime(CONNECTION_FAILED, format!("PostgreSQL: {error}{}.", causes.unique().join("")));
    };
    let more = [refusal.detail(), refusal.hint()].into_iter().flatten().map(|text| format!(" {text}")).join("");
    let message = format!("PostgreSQL says: {}.{more}", refusal.message());
    match refusal.code() {
        &SqlState::UNDEFINED_TABLE => Error::analysis("TABLE_OR_VIEW_NOT_FOUND", message),
        &SqlState::ADMIN_SHUTDOWN | &SqlState::CANNOT_CONNECT_NOW | &SqlState::TOO_MANY_CONNECTIONS => {
            Error::runtime(CONNECTION_FAILED, message)
        }
        // Syntax and access rules.
        code if code.code().starts_with("42") => Error::invalid(message),
        _ => Error::failed(message),
    }
}
