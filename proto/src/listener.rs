//! An open port, for tonic or for axum.

use std::io::{self, IoSlice};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use axum::http::StatusCode;
use futures::Stream;
use headrace_plan::{Error, Result};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tonic::Code;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::Connected;
use tracing::debug;

use crate::tls::names_a_node;
use crate::{Address, Credentials};

/// The first byte of every TLS connection.
const TLS_HANDSHAKE: u8 = 0x16;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Callers beyond this wait in the kernel's queue, and hold no file of ours.
const MAX_HANDSHAKES: usize = 1024;

/// Where a server listens, and how it is known.
#[derive(Debug, Clone)]
pub struct Node {
    pub bind: IpAddr,
    /// The host that others reach it by, if not `bind`.
    pub advertise: Option<String>,
    pub credentials: Credentials,
}

impl Node {
    pub fn loopback(credentials: Credentials) -> Self {
        Self { bind: Ipv4Addr::LOCALHOST.into(), advertise: None, credentials }
    }

    /// Opens a port; 0 picks a free one. `flag` is the option that sets it.
    pub async fn listen(&self, port: u16, flag: &str) -> Result<Listener> {
        let ip = self.bind;
        let tls = self.credentials.tls.as_ref().and_then(|tls| tls.acceptor.clone());
        if tls.is_none() && !ip.is_loopback() {
            return Err(Error::invalid(format!(
                "`{ip}` is not a loopback address, so it needs TLS. Make certificates with \
                 `headrace certs DIR --host NAME`, and give --tls-dir DIR."
            )));
        }
        let refused =
            |error| Error::invalid(format!("Cannot listen on port {port} of {ip}: {error}. Choose another {flag}."));
        let tcp = TcpListener::bind((ip, port)).await.map_err(refused)?;
        let port = tcp.local_addr().map_err(refused)?.port();
        let address = Address { host: self.advertise.clone().unwrap_or_else(|| ip.to_string()), port };
        Ok(Listener { tcp, tls, handshakes: JoinSet::new(), address })
    }
}

pub struct Listener {
    tcp: TcpListener,
    tls: Option<TlsAcceptor>,
    /// Each runs apart, so that a silent caller holds up no other.
    handshakes: JoinSet<Option<(Socket, SocketAddr)>>,
    address: Address,
}

impl Listener {
    /// Where others reach it.
    pub fn address(&self) -> Address {
        self.address.clone()
    }

    pub fn url(&self) -> String {
        format!("{}://{}", if self.tls.is_some() { "https" } else { "http" }, self.address)
    }

    /// The connections, for tonic's `serve_with_incoming`.
    pub fn incoming(self) -> impl Stream<Item = io::Result<Socket>> + Send + Unpin + 'static {
        Box::pin(futures::stream::unfold(self, |mut listener| async move {
            let (socket, _) = axum::serve::Listener::accept(&mut listener).await;
            Some((Ok(socket), listener))
        }))
    }
}

impl axum::serve::Listener for Listener {
    type Io = Socket;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Socket, SocketAddr) {
        loop {
            let has_room = self.handshakes.len() < MAX_HANDSHAKES;
            tokio::select! {
                (stream, caller) = axum::serve::Listener::accept(&mut self.tcp), if has_room => {
                    // It fails only on a connection that has already ended.
                    let _ = stream.set_nodelay(true);
                    match self.tls.clone() {
                        Some(tls) => drop(self.handshakes.spawn(shake_hands(tls, stream, caller))),
                        None => return (Socket(Either::Left(stream)), caller),
                    }
                }
                Some(ended) = self.handshakes.join_next() => {
                    if let Ok(Some(accepted)) = ended {
                        return accepted;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}

async fn shake_hands(tls: TlsAcceptor, stream: TcpStream, caller: SocketAddr) -> Option<(Socket, SocketAddr)> {
    let mut first = [TLS_HANDSHAKE];
    tokio::time::timeout(HANDSHAKE_TIMEOUT, stream.peek(&mut first)).await.ok()?.ok()?;
    if first != [TLS_HANDSHAKE] {
        ask_for_tls(stream).await;
        return None;
    }
    let ended = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await.ok()?;
    let stream = ended.inspect_err(|error| debug!(%caller, "A TLS handshake failed: {error}.")).ok()?;
    Some((Socket(Either::Right(Box::new(stream))), caller))
}

/// Gives a caller without TLS one answer to all it asks, which browsers and gRPC clients can both read.
async fn ask_for_tls(stream: TcpStream) {
    const ADVICE: &str = "This port uses TLS. Give --tls-dir, a folder with the cluster's ca.crt, or use https.";
    let refuse = async || {
        let headers = [("grpc-status", (Code::Unauthenticated as u8).to_string()), ("grpc-message", ADVICE.to_owned())];
        (StatusCode::BAD_REQUEST, headers, ADVICE)
    };
    let routes = Routes::from(axum::Router::new().fallback(refuse));
    let server = Server::builder().accept_http1(true).max_connection_age(HANDSHAKE_TIMEOUT).add_routes(routes);
    let _ = server.serve_with_incoming(futures::stream::iter([io::Result::Ok(stream)])).await;
}

/// An accepted connection.
pub struct Socket(Either<TcpStream, Box<TlsStream<TcpStream>>>);

/// What the handshake proved. tonic adds it to each request.
#[derive(Debug, Clone, Copy)]
pub struct Peer {
    pub is_node: bool,
}

impl Connected for Socket {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        let chain = match &self.0 {
            Either::Left(_) => None,
            Either::Right(stream) => stream.get_ref().1.peer_certificates(),
        };
        Peer { is_node: chain.and_then(<[_]>::first).is_some_and(names_a_node) }
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(cx)
    }
}
