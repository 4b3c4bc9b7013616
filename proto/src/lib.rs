//! What a cluster's processes say to each other, and how they prove that they may.
//!
//! The scheduler's port serves [`jobs`] to clients, [`tasks`] to executors and [`relay`] to standbys.
//! Messages are Rust types sent as MessagePack with field names. Every call, Flight's included,
//! carries the cluster's [`Token`]. Off loopback all of it is under TLS, where executors and shuffle
//! readers also show a node's certificate. A [`Node`] opens ports, and [`transport`] connects to them.

mod address;
mod codec;
mod credentials;
pub mod jobs;
pub mod leader;
mod listener;
pub mod relay;
pub mod tasks;
pub mod tls;
mod token;
pub mod transport;

pub use address::{Address, DEFAULT_PORT, Master};
pub use codec::Codec;
pub use credentials::{Credentials, Guard};
pub use listener::{Listener, Node, Peer, Socket};
pub use token::Token;
