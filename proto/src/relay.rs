//! The service by which a standby scheduler passes calls to its HTTP API on to the leader.

use serde::{Deserialize, Serialize};

#[allow(clippy::all, clippy::unwrap_used)]
mod generated {
    use super::{HttpCall, HttpReply};
    include!(concat!(env!("OUT_DIR"), "/headrace.Relay.rs"));
}

pub use generated::relay_client::RelayClient;
pub use generated::relay_server::{Relay, RelayServer};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HttpCall {
    pub method: String,
    /// The path and the query.
    pub target: String,
    #[serde(with = "serde_bytes")]
    pub body: Vec<u8>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct HttpReply {
    pub status: u16,
    pub headers: Vec<(String, String)>,
    #[serde(with = "serde_bytes")]
    pub body: Vec<u8>,
}
