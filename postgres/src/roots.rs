//! The databases that a cluster's jobs may reach.
//!
//! A server that trusts the cluster's address could give a job files, or run programs for it. So a cluster with any
//! root connects only to those that are roots too.

use std::sync::OnceLock;

use headrace_plan::{Error, Result};

use crate::connection::{Connection, DEFAULT_PORT};

static ENFORCED: OnceLock<Vec<Root>> = OnceLock::new();

struct Root {
    host: String,
    port: String,
    /// Empty for all of the server's.
    database: String,
}

pub fn is_url(text: &str) -> bool {
    text.starts_with("postgresql://") || text.starts_with("postgres://")
}

/// Each of `urls` is `postgresql://HOST[:PORT][/DATABASE]`. The rule holds for the life of the process.
pub fn enforce(urls: &[&String]) -> Result<()> {
    let root = |url: &&String| {
        let mut root = Root { host: String::new(), port: DEFAULT_PORT.to_string(), database: String::new() };
        let misshapen = || Error::invalid("A database is named as postgresql://HOST[:PORT][/DATABASE].");
        for (key, value) in Connection::keys_of_url(url)?.into_iter().filter(|(_, value)| !value.is_empty()) {
            match key.as_str() {
                "host" => root.host = value,
                "port" => root.port = value,
                "database" => root.database = value,
                _ => return Err(misshapen()),
            }
        }
        if root.host.is_empty() { Err(misshapen()) } else { Ok(root) }
    };
    let roots = urls.iter().map(root).collect::<Result<_>>()?;
    ENFORCED.set(roots).map_err(|_| Error::internal("a process was confined twice"))
}

pub(crate) fn check(connection: &Connection) -> Result<()> {
    let holds = |root: &Root| {
        root.host.eq_ignore_ascii_case(&connection.host)
            && root.port == connection.port.to_string()
            && (root.database.is_empty() || root.database == connection.database)
    };
    if ENFORCED.get().is_none_or(|roots| roots.iter().any(holds)) {
        return Ok(());
    }
    let message = format!("`{connection}` is outside the roots that this cluster allows with --allow-root.");
    Err(Error::analysis("INSUFFICIENT_PERMISSIONS", message))
}
