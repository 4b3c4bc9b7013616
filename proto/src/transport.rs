//! How every gRPC connection in a cluster is made.

use std::net::IpAddr;
use std::time::Duration;

use headrace_plan::{Error, Result};
use tokio::net::TcpListener;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint, Server};
use tonic::{Code, Status};

use crate::{Address, Token};

pub const MAX_MESSAGE_BYTES: usize = 256 << 20;

/// A peer that is frozen or cut off is given up after one interval and one timeout.
const PING_INTERVAL: Duration = Duration::from_secs(2);
const PING_TIMEOUT: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// HTTP/2's defaults would cut shuffle blocks into 16 KiB frames, and stall every 64 KiB.
const FRAME_BYTES: u32 = 1 << 20;
const STREAM_WINDOW_BYTES: u32 = 4 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;

/// A channel whose calls carry the token.
pub type Connection = InterceptedService<Channel, Token>;

/// Connects to the first of `addresses` that answers.
pub async fn connect(addresses: &[Address], token: &Token) -> Result<Connection> {
    let mut failures = Vec::new();
    for address in addresses {
        match endpoint(address)?.connect().await {
            Ok(channel) => return Ok(InterceptedService::new(channel, token.clone())),
            Err(error) => failures.push(format!("{address} ({})", root_cause(&error))),
        }
    }
    Err(Error::failed(format!("Nothing answers at {}.", failures.join(" or "))))
}

/// A connection that is made at its first call, and again after it breaks.
pub fn connect_lazily(address: &Address, token: &Token) -> Result<Connection> {
    Ok(InterceptedService::new(endpoint(address)?.connect_lazy(), token.clone()))
}

fn endpoint(address: &Address) -> Result<Endpoint> {
    if address.host != "localhost" && !address.host.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback()) {
        return Err(off_loopback(&address.host));
    }
    Ok(Endpoint::from_shared(format!("http://{address}"))
        .map_err(|error| Error::invalid(format!("`{address}` is not an address: {}.", root_cause(&error))))?
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT)
        .max_frame_size(FRAME_BYTES)
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES))
}

/// A server that drops peers which stop answering.
pub fn server() -> Server {
    Server::builder().http2_keepalive_interval(Some(PING_INTERVAL)).http2_keepalive_timeout(Some(PING_TIMEOUT))
}

/// Opens a port, and gives its address, since port 0 picks a free one. `flag` is the option that sets it.
pub async fn listen(ip: IpAddr, port: u16, flag: &str) -> Result<(TcpListener, Address)> {
    if !ip.is_loopback() {
        return Err(off_loopback(&ip.to_string()));
    }
    let refused =
        |error| Error::invalid(format!("Cannot listen on port {port} of {ip}: {error}. Choose another {flag}."));
    let listener = TcpListener::bind((ip, port)).await.map_err(refused)?;
    let address = listener.local_addr().map_err(refused)?.into();
    Ok((listener, address))
}

pub fn incoming(listener: TcpListener) -> TcpIncoming {
    TcpIncoming::from(listener).with_nodelay(Some(true))
}

fn off_loopback(host: &str) -> Error {
    Error::unsupported(format!(
        "`{host}` is not a loopback address. Any other needs TLS to protect the token, which this version lacks."
    ))
}

/// A failed call, as users should read it.
pub fn call_error(status: &Status) -> Error {
    match status.code() {
        Code::Unauthenticated | Code::InvalidArgument | Code::NotFound | Code::FailedPrecondition => {
            Error::invalid(status.message())
        }
        Code::ResourceExhausted => Error::failed(status.message()),
        _ => {
            let cause = std::error::Error::source(status).map_or_else(|| status.message().to_owned(), root_cause);
            Error::failed(format!("The connection broke: {cause}."))
        }
    }
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
