//! What a process shows to others, and what it demands of them.

use tonic::service::Interceptor;
use tonic::{Request, Status};

use crate::Token;
use crate::listener::Peer;
use crate::tls::Tls;

#[derive(Clone)]
pub struct Credentials {
    token: Token,
    pub(crate) tls: Option<Tls>,
}

/// Turns away the calls of those who may not use a service.
#[derive(Clone)]
pub struct Guard {
    token: Token,
    needs_node_certificate: bool,
}

impl Credentials {
    pub fn new(token: Token, tls: Option<Tls>) -> Self {
        Self { token, tls }
    }

    /// Without TLS, and so only for loopback.
    pub fn plain(token: Token) -> Self {
        Self::new(token, None)
    }

    pub fn token(&self) -> &Token {
        &self.token
    }

    /// Admits whoever has the token.
    pub fn client_guard(&self) -> Guard {
        Guard { token: self.token.clone(), needs_node_certificate: false }
    }

    /// Under TLS, admits only those who have a node's certificate as well.
    pub fn node_guard(&self) -> Guard {
        Guard { token: self.token.clone(), needs_node_certificate: self.tls.is_some() }
    }
}

impl Interceptor for Guard {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        self.token.check(&request)?;
        if self.needs_node_certificate && !request.extensions().get::<Peer>().is_some_and(|peer| peer.is_node) {
            return Err(Status::permission_denied(
                "Only the cluster's nodes may call this. Show a node's certificate.",
            ));
        }
        Ok(request)
    }
}

impl std::fmt::Debug for Credentials {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Credentials")
    }
}
