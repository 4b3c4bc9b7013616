//! TLS, with libpq's meaning of each `sslmode`.

use std::path::Path;
use std::sync::Arc;

use headrace_plan::{Error, Result};
use headrace_storage::{Location, confinement};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use serde::{Deserialize, Serialize};
use tokio_postgres_rustls::MakeRustlsConnect;
use x509_cert::Certificate;
use x509_cert::der::Decode;
use x509_cert::der::oid::db::{rfc4519, rfc5280};

const MOST_ROOT_BYTES: u64 = 4 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl SslMode {
    pub fn named(name: &str) -> Result<Self> {
        let modes = [
            ("disable", Self::Disable),
            ("allow", Self::Allow),
            ("prefer", Self::Prefer),
            ("require", Self::Require),
            ("verify-ca", Self::VerifyCa),
            ("verify-full", Self::VerifyFull),
        ];
        let found = modes.iter().find(|(known, _)| known.eq_ignore_ascii_case(name.trim()));
        found.map(|(_, mode)| *mode).ok_or_else(|| {
            let known = modes.map(|(known, _)| known).join(", ");
            Error::invalid(format!("`{name}` is not an `sslmode`. The choices are {known}."))
        })
    }
}

/// Who may vouch for the server. In any mode, a certificate is checked if there are roots.
#[derive(Clone, Serialize, Deserialize)]
pub enum Roots {
    None,
    System,
    /// In DER. They travel with a task, so that no executor needs the file.
    Listed(Vec<Vec<u8>>),
}

impl Roots {
    pub fn read(name: Option<&str>, folder: &Path) -> Result<Self> {
        let file = match name {
            Some("system") => return Ok(Self::System),
            Some(name) => {
                let file = folder.join(name);
                confinement::check(&Location::local(&file)?).map(|()| file)?
            }
            None => match std::env::home_dir().map(|home| home.join(".postgresql/root.crt")) {
                Some(file) if file.is_file() => file,
                _ => return Ok(Self::None),
            },
        };
        let unusable = |cause: &dyn std::fmt::Display| {
            Error::invalid(format!("Cannot use {} as `sslrootcert`: {cause}.", file.display()))
        };
        let found = std::fs::metadata(&file).map_err(|error| unusable(&error))?;
        if !found.is_file() || found.len() > MOST_ROOT_BYTES {
            return Err(unusable(&format!("it is not a file of at most {} MiB", MOST_ROOT_BYTES >> 20)));
        }
        let roots = CertificateDer::pem_file_iter(&file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        match roots {
            Ok(roots) if !roots.is_empty() => Ok(Self::Listed(roots.iter().map(|root| root.to_vec()).collect())),
            _ => Err(unusable(&"it holds no certificate in PEM form")),
        }
    }

    /// The mode to use, if `given` suits these roots.
    pub fn mode(&self, given: Option<SslMode>) -> Result<SslMode> {
        match (self, given) {
            (Self::System, None | Some(SslMode::VerifyFull)) => Ok(SslMode::VerifyFull),
            (Self::System, _) => Err(Error::invalid(
                "Anyone can get a certificate that `sslrootcert=system` accepts, so it needs `verify-full`.",
            )),
            (Self::None, Some(SslMode::VerifyCa | SslMode::VerifyFull)) => Err(Error::invalid(
                "This `sslmode` checks the server's certificate. Set `sslrootcert` to the file of its root, or to `system`.",
            )),
            _ => Ok(given.unwrap_or(SslMode::Prefer)),
        }
    }

    pub fn connector(&self, mode: SslMode) -> Result<MakeRustlsConnect> {
        let roots = match self {
            Self::None => None,
            Self::System => Some(rustls_native_certs::load_native_certs().certs),
            Self::Listed(roots) => Some(roots.iter().cloned().map(CertificateDer::from).collect()),
        };
        let provider = Arc::new(aws_lc_rs::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Arc::new(Verifier { roots, checks_name: mode == SslMode::VerifyFull, algorithms });
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let builder = builder.map_err(Error::internal)?.dangerous().with_custom_certificate_verifier(verifier);
        Ok(MakeRustlsConnect::new(builder.with_no_client_auth()))
    }
}

#[derive(Debug)]
struct Verifier {
    roots: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    /// Where any certificate will do, so does one of the first version, which rustls cannot parse.
    fn is_exempt(&self, certificate: &CertificateDer<'_>) -> bool {
        self.roots.is_none() && ParsedCertificate::try_from(certificate).is_err()
    }
}

/// libpq falls back on the common name of a certificate that lists no others.
fn has_common_name(certificate: &Certificate, host: &str) -> bool {
    let own = &certificate.tbs_certificate;
    let lists_names = own.extensions.iter().flatten().any(|each| each.extn_id == rfc5280::ID_CE_SUBJECT_ALT_NAME);
    let common = own.subject.0.iter().flat_map(|part| part.0.iter()).find(|part| part.oid == rfc4519::CN);
    let is_host = |name: &[u8]| match (name.strip_prefix(b"*."), host.split_once('.')) {
        (Some(domain), Some((_, own))) => domain.eq_ignore_ascii_case(own.as_bytes()),
        _ => name.eq_ignore_ascii_case(host.as_bytes()),
    };
    !lists_names && common.is_some_and(|name| is_host(name.value.value()))
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let (parsed, fields) = (ParsedCertificate::try_from(certificate)?, Certificate::from_der(certificate).ok());
        // A self-signed certificate is often its own root, which rustls takes for a misused authority.
        if let Some(fields) = fields.as_ref().filter(|_| roots.iter().any(|root| root[..] == certificate[..])) {
            let validity = &fields.tbs_certificate.validity;
            let [first, last] = [validity.not_before, validity.not_after].map(|time| time.to_unix_duration().as_secs());
            if !(first..=last).contains(&now.as_secs()) {
                return Err(CertificateError::Expired.into());
            }
        } else {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(roots.iter().cloned());
            verify_server_cert_signed_by_trust_anchor(&parsed, &store, intermediates, now, self.algorithms.all)?;
        }
        if self.checks_name && !fields.is_some_and(|fields| has_common_name(&fields, &host.to_str())) {
            verify_server_name(&parsed, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.is_exempt(certificate) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => verify_tls12_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match self.is_exempt(certificate) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => verify_tls13_signature(message, certificate, signature, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
