//! Where a job runs.

use std::fmt;
use std::num::NonZeroUsize;
use std::str::FromStr;

use headrace_plan::{Error, Result};
use serde::{Deserialize, Serialize};

pub const DEFAULT_PORT: u16 = 7177;

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Address {
    /// A name or an IP address, without brackets.
    pub host: String,
    pub port: u16,
}

/// The value of `--master`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Master {
    /// In this process. `None` uses every core.
    Local { cores: Option<NonZeroUsize> },
    /// A cluster's schedulers, to be tried in order.
    Cluster(Vec<Address>),
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

impl From<std::net::SocketAddr> for Address {
    fn from(socket: std::net::SocketAddr) -> Self {
        Self { host: socket.ip().to_string(), port: socket.port() }
    }
}

impl Address {
    pub fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback())
    }

    fn parse(text: &str) -> Option<Self> {
        let authority: tonic::transport::Uri = format!("http://{text}").parse().ok()?;
        let host = authority.host()?;
        let port = match text.strip_prefix(host)? {
            "" => DEFAULT_PORT,
            rest => rest.strip_prefix(':')?.parse().ok()?,
        };
        Some(Self { host: host.trim_matches(['[', ']']).to_owned(), port })
    }
}

impl FromStr for Master {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parsed = if text == "local" {
            Some(Self::Local { cores: Some(NonZeroUsize::MIN) })
        } else if let Some(inside) = text.strip_prefix("local[").and_then(|rest| rest.strip_suffix(']')) {
            // Spark's `local[N, F]` also sets a number of retries, which an embedded run has no use for.
            match inside.split(',').next().unwrap_or_default().trim() {
                "*" => Some(Self::Local { cores: None }),
                cores => cores.parse().ok().map(|cores| Self::Local { cores: Some(cores) }),
            }
        } else {
            text.strip_prefix("headrace://")
                .and_then(|list| list.trim_end_matches('/').split(',').map(Address::parse).collect())
                .map(Self::Cluster)
        };
        parsed.ok_or_else(|| {
            Error::invalid(format!(
                "`{text}` is not a Headrace master. Use local[N], local[*] or headrace://HOST:PORT."
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_masters() {
        assert_eq!("local[*]".parse(), Ok(Master::Local { cores: None }));
        assert_eq!("local[3, 2]".parse(), Ok(Master::Local { cores: NonZeroUsize::new(3) }));
        let Ok(Master::Cluster(addresses)) = "headrace://a,[::1]:80".parse() else { panic!("not a cluster") };
        assert_eq!(addresses.iter().map(Address::to_string).collect::<Vec<_>>(), ["a:7177", "[::1]:80"]);
    }

    #[test]
    fn refuses_other_masters() {
        for text in ["yarn", "spark://a:7077", "local[0]", "headrace://", "headrace://a:x", "headrace://a:1/b"] {
            assert!(text.parse::<Master>().is_err(), "{text}");
        }
    }
}
