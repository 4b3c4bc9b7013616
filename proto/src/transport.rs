//! How every gRPC connection in a cluster is made.

use std::time::Duration;

use headrace_plan::{Error, Result};
use rustls::CertificateError;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Channel, Endpoint, Server};
use tonic::{Code, Status};

use crate::tls::NODE_NAME;
use crate::{Address, Credentials, Token};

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

/// Under TLS, the server's certificate must name the host.
pub async fn connect(address: &Address, credentials: &Credentials) -> Result<Connection> {
    let channel =
        endpoint(address, &address.host, credentials)?.connect().await.map_err(|error| {
            match tls_failure(&error).and_then(explain_distrust) {
                Some(distrust) => Error::invalid(format!("Cannot trust {address} ({distrust}).")),
                None => Error::failed(format!("Nothing answers at {address} ({}).", root_cause(&error))),
            }
        })?;
    Ok(InterceptedService::new(channel, credentials.token().clone()))
}

/// A connection to an executor, which is known by a node's certificate and not by its host. It is made at its
/// first call, and again after it breaks.
pub fn connect_lazily(address: &Address, credentials: &Credentials) -> Result<Connection> {
    Ok(InterceptedService::new(endpoint(address, NODE_NAME, credentials)?.connect_lazy(), credentials.token().clone()))
}

fn endpoint(address: &Address, certified_name: &str, credentials: &Credentials) -> Result<Endpoint> {
    let endpoint = match &credentials.tls {
        Some(tls) => Endpoint::from_shared(format!("https://{address}")).and_then(|endpoint| {
            endpoint.tls_config(tls.dialer.clone().domain_name(certified_name).timeout(CONNECT_TIMEOUT))
        }),
        None if address.is_loopback() => Endpoint::from_shared(format!("http://{address}")),
        None => {
            return Err(Error::invalid(format!(
                "`{}` is not a loopback address, so it needs TLS. Give --tls-dir, a folder with the cluster's ca.crt.",
                address.host
            )));
        }
    };
    Ok(endpoint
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

/// Refuses a message that its receiver would. `what` begins the sentence.
pub fn check_size(bytes: usize, what: &str) -> Result<()> {
    if bytes <= MAX_MESSAGE_BYTES {
        return Ok(());
    }
    Err(too_large(&format!("{what} takes {} MiB", bytes.div_ceil(1 << 20))))
}

fn too_large(fact: &str) -> Error {
    Error::invalid(format!(
        "{fact}, and a cluster's messages may take at most {} MiB. Put large values in files, or split the job.",
        MAX_MESSAGE_BYTES >> 20
    ))
}

/// A failed call, as users should read it.
pub fn call_error(status: &Status) -> Error {
    match status.code() {
        Code::Unauthenticated
        | Code::PermissionDenied
        | Code::InvalidArgument
        | Code::NotFound
        | Code::FailedPrecondition => Error::invalid(status.message()),
        Code::OutOfRange => too_large("A message was too large"),
        Code::ResourceExhausted => Error::failed(status.message()),
        _ => {
            let cause = std::error::Error::source(status).map_or_else(|| status.message().to_owned(), root_cause);
            Error::failed(format!("The connection broke: {cause}."))
        }
    }
}

/// An I/O error hides its own cause from `source`.
fn tls_failure<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a rustls::Error> {
    match error.downcast_ref::<std::io::Error>().and_then(std::io::Error::get_ref) {
        Some(inner) => tls_failure(inner),
        None => error.downcast_ref().or_else(|| tls_failure(error.source()?)),
    }
}

/// The failures that trying again cannot mend.
fn explain_distrust(error: &rustls::Error) -> Option<String> {
    Some(match error {
        rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
            "its certificate is not from the ca.crt in --tls-dir".to_owned()
        }
        rustls::Error::InvalidCertificate(
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
        ) => "its certificate does not name that host; add it with `headrace certs --host`".to_owned(),
        rustls::Error::InvalidCertificate(_) => error.to_string(),
        rustls::Error::InvalidMessage(_) => "it does not use TLS; leave out --tls-dir".to_owned(),
        _ => return None,
    })
}

/// The message of the innermost error.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
