//! Where a database is, and how to log in.

use std::fmt;
use std::path::Path;

use headrace_plan::{Error, Result};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::tls::{Roots, SslMode};

pub(crate) const DEFAULT_PORT: u16 = 5432;
const DEFAULT_TIMEOUT_SECONDS: u64 = 10;

#[derive(Clone, Serialize, Deserialize)]
pub struct Connection {
    /// A name, an address, or the folder of a Unix socket.
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) database: String,
    pub(crate) user: String,
    pub(crate) password: Option<String>,
    pub(crate) ssl_mode: SslMode,
    pub(crate) roots: Roots,
    /// In seconds. Zero waits for ever.
    pub(crate) connect_timeout: u64,
    pub(crate) application_name: String,
    /// The server's command-line options.
    pub(crate) options: Option<String>,
    pub(crate) search_path: Option<String>,
}

impl Connection {
    /// The names that [`Connection::new`] takes, which are libpq's.
    pub const KEYS: [&str; 11] = [
        "host",
        "port",
        "database",
        "dbname",
        "user",
        "password",
        "sslmode",
        "sslrootcert",
        "connect_timeout",
        "application_name",
        "options",
    ];

    /// A later value of a key wins. A relative `sslrootcert` starts at `folder`, and is read now.
    pub fn new(keys: impl IntoIterator<Item = (String, String)>, folder: &Path) -> Result<Self> {
        let mut connection = Self {
            host: "localhost".to_owned(),
            port: DEFAULT_PORT,
            database: String::new(),
            user: "postgres".to_owned(),
            password: None,
            ssl_mode: SslMode::Prefer,
            roots: Roots::None,
            connect_timeout: DEFAULT_TIMEOUT_SECONDS,
            application_name: "headrace".to_owned(),
            options: None,
            search_path: None,
        };
        let (mut ssl_mode, mut root_file) = (None, None);
        for (key, value) in keys.into_iter().filter(|(_, value)| !value.is_empty()) {
            let not_a_number =
                |_| Error::invalid(format!("A connection's `{key}` must be a whole number in its range."));
            match key.as_str() {
                "host" if value.contains(',') => return Err(several_hosts()),
                "host" => connection.host = value,
                "port" => connection.port = value.trim().parse().map_err(not_a_number)?,
                "database" | "dbname" => connection.database = value,
                "user" => connection.user = value,
                "password" => connection.password = Some(value),
                "sslmode" => ssl_mode = Some(SslMode::named(&value)?),
                "sslrootcert" => root_file = Some(value),
                "connect_timeout" => connection.connect_timeout = value.trim().parse().map_err(not_a_number)?,
                "application_name" => connection.application_name = value,
                "options" => connection.options = Some(value),
                _ => {
                    let message = format!("Headrace does not support `{key}` in a PostgreSQL connection.");
                    return Err(Error::unsupported(message).suggesting(&key, Self::KEYS));
                }
            }
        }
        if connection.database.is_empty() {
            connection.database.clone_from(&connection.user);
        }
        connection.roots = Roots::read(root_file.as_deref(), folder)?;
        connection.ssl_mode = connection.roots.mode(ssl_mode)?;
        Ok(connection)
    }

    /// The keys in `postgresql://user:password@host:port/database?key=value`. As in libpq, a `+` is no space.
    pub fn keys_of_url(text: &str) -> Result<Vec<(String, String)>> {
        Self::keys_in(&text.replace('+', "%2B"), |key| key == "schema" || Self::KEYS.contains(&key))
    }

    /// As in JDBC, a `+` in the query is a space. Only keys that pass `is_known` may follow a password.
    pub(crate) fn keys_in(text: &str, is_known: impl Fn(&str) -> bool) -> Result<Vec<(String, String)>> {
        if text.split('/').nth(2).and_then(|place| place.rsplit('@').next()).is_some_and(|hosts| hosts.contains(',')) {
            return Err(several_hosts());
        }
        // The text is left out, since a password may be anywhere in a malformed URL.
        let malformed = |cause: &dyn fmt::Display| {
            Error::invalid(format!("The PostgreSQL URL is malformed: {cause}. Percent-encode any special characters."))
        };
        let url = Url::parse(text).map_err(|error| malformed(&error))?;
        // The rest of a password would be taken for a key, and named when that is refused.
        let is_stray = |pair: &str| !pair.contains('=') && !["", "ssl"].contains(&pair);
        let has_stray_key = url.query().unwrap_or_default().split('&').any(is_stray);
        if has_stray_key || url.fragment().is_some() || url.path().contains('@') {
            return Err(malformed(&"it holds a stray `#`, `&`, `?` or `@`"));
        }
        let mut from_password = url.query_pairs().skip_while(|(key, _)| !key.eq_ignore_ascii_case("password"));
        if from_password.any(|(key, _)| !is_known(&key)) {
            return Err(malformed(&"its password is followed by a key that Headrace does not support"));
        }
        let parts = [
            ("host", url.host_str().unwrap_or_default().trim_matches(['[', ']'])),
            ("port", &url.port().map(|port| port.to_string()).unwrap_or_default()),
            ("database", url.path().trim_start_matches('/')),
            ("user", url.username()),
            ("password", url.password().unwrap_or_default()),
        ];
        let parts =
            parts.map(|(key, value)| (key.to_owned(), percent_decode_str(value).decode_utf8_lossy().into_owned()));
        Ok(parts.into_iter().chain(url.query_pairs().into_owned()).collect())
    }
}

fn several_hosts() -> Error {
    Error::unsupported("Headrace connects to one PostgreSQL host, not to a list of them.")
}

impl fmt::Display for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, database, .. } = self;
        match host.contains(':') {
            true => write!(f, "postgresql://[{host}]:{port}/{database}"),
            false => write!(f, "postgresql://{host}:{port}/{database}"),
        }
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
