//! The certificates in a `--tls-dir`.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use headrace_plan::{Error, Result};
use rustls::client::verify_server_name;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

pub const CA_FILE: &str = "ca.crt";
pub const CERTIFICATE_FILE: &str = "tls.crt";
pub const KEY_FILE: &str = "tls.key";
/// The name that makes a certificate a node's. Executors come and go, so they cannot be known by their hosts.
pub const NODE_NAME: &str = "headrace-node";

/// rustls is built with two providers, so a process must choose before any library opens a connection.
pub fn install_provider() {
    // It fails only if one is installed already.
    let _ = CryptoProvider::install_default(provider());
}

fn provider() -> CryptoProvider {
    rustls::crypto::aws_lc_rs::default_provider()
}

#[derive(Clone)]
pub struct Tls {
    pub(crate) dialer: ClientTlsConfig,
    /// Only a node has one.
    pub(crate) acceptor: Option<TlsAcceptor>,
}

impl Tls {
    /// Trusts the folder's CA, and shows no certificate.
    pub fn client(folder: &Path) -> Result<Self> {
        let (ca, _) = read_certificates(&folder.join(CA_FILE))?;
        Ok(Self { dialer: ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca)), acceptor: None })
    }

    /// Also shows the folder's certificate, and asks callers for theirs.
    pub fn node(folder: &Path) -> Result<Self> {
        let [ca_file, chain_file, key_file] = [CA_FILE, CERTIFICATE_FILE, KEY_FILE].map(|name| folder.join(name));
        let (ca_pem, authorities) = read_certificates(&ca_file)?;
        let (chain_pem, chain) = read_certificates(&chain_file)?;
        let key_pem = read(&key_file)?;
        let key = PrivateKeyDer::from_pem_slice(&key_pem).map_err(|_| unusable(&key_file, "it holds no PEM key"))?;

        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(authorities);
        let provider = Arc::new(provider());
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), Arc::clone(&provider))
            .allow_unauthenticated()
            .build()
            .map_err(|error| unusable(&ca_file, error))?;
        // A node that its peers would turn away says so as it starts.
        verifier.verify_client_cert(&chain[0], &chain[1..], UnixTime::now()).map_err(|error| {
            unusable(&chain_file, format!("it must be in date, issued by {CA_FILE}, and fit for clients ({error})"))
        })?;
        if !names_a_node(&chain[0]) {
            return Err(unusable(&chain_file, format!("it lacks the DNS name `{NODE_NAME}`")));
        }
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(Error::internal)?
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain, key)
            .map_err(|_| unusable(&key_file, format!("it is not the key of {CERTIFICATE_FILE}")))?;
        // gRPC clients offer only the second.
        config.alpn_protocols = vec![b"http/1.1".to_vec(), b"h2".to_vec()];
        let dialer = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(ca_pem))
            .identity(Identity::from_pem(chain_pem, key_pem));
        Ok(Self { dialer, acceptor: Some(Arc::new(config).into()) })
    }
}

/// Checks the name alone. The handshake checks the issuer.
pub(crate) fn names_a_node(certificate: &CertificateDer<'_>) -> bool {
    let parsed = ParsedCertificate::try_from(certificate).ok().zip(ServerName::try_from(NODE_NAME).ok());
    parsed.is_some_and(|(certificate, name)| verify_server_name(&certificate, &name).is_ok())
}

/// The file's text, and its one or more certificates.
fn read_certificates(file: &Path) -> Result<(Vec<u8>, Vec<CertificateDer<'static>>)> {
    let pem = read(file)?;
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&pem).collect();
    match parsed {
        Ok(certificates) if !certificates.is_empty() => Ok((pem, certificates)),
        _ => Err(unusable(file, "it holds no PEM certificate")),
    }
}

fn read(file: &Path) -> Result<Vec<u8>> {
    std::fs::read(file).map_err(|error| unusable(file, error))
}

fn unusable(file: &Path, cause: impl Display) -> Error {
    Error::invalid(format!("Cannot use {}: {cause}. `headrace certs` makes a cluster's certificates.", file.display()))
}
