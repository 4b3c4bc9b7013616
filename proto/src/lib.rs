//! What a cluster's processes say to each other, and how they prove that they may.
//!
//! The scheduler's port serves two gRPC services: [`jobs`] for clients and [`tasks`] for executors.
//! Messages are Rust types sent as MessagePack with field names. Every call, Flight's included,
//! carries the cluster's [`Token`].

mod address;
mod codec;
pub mod jobs;
pub mod tasks;
mod token;
pub mod transport;

pub use address::{Address, DEFAULT_PORT, Master};
pub use codec::Codec;
pub use token::Token;
