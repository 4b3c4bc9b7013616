//! Reaching etcd: one member at a time, and the next when that fails.

use std::path::{Path, PathBuf};
use std::time::Duration;

use etcd_client::{Certificate, Client, ConnectOptions, Identity, TlsOptions};
use headrace_plan::{Error, Result, secrets};
use headrace_proto::Address;
use headrace_proto::tls::{CA_FILE, CERTIFICATE_FILE, KEY_FILE};
use headrace_proto::transport::root_cause;
use parking_lot::Mutex;
use tokio::time::timeout;
use tonic::Code;
use tonic::transport::Uri;
use tracing::{info, warn};

pub struct EtcdOptions {
    pub urls: Vec<String>,
    /// Holds the CA's certificate, and this client's if it has one.
    pub tls_dir: Option<PathBuf>,
    /// A name and its password.
    pub user: Option<(String, String)>,
    /// Begins every key.
    pub prefix: String,
    /// How long a leader that has gone silent keeps its place.
    pub lease: Duration,
}

pub struct Members {
    pub(super) options: EtcdOptions,
    connecting: ConnectOptions,
    /// How many connections have failed, and the one in use.
    current: Mutex<(usize, Option<Client>)>,
    /// Signing in is costly, so one call does it for all.
    turn: tokio::sync::Mutex<()>,
    /// The last that was logged.
    trouble: Mutex<Option<String>>,
}

pub(super) enum Failure {
    /// The call may or may not have been carried out, and another may pass.
    Unreachable,
    Refused(Error),
}

impl Members {
    /// Checks the options, and connects to nothing yet.
    pub fn new(mut options: EtcdOptions) -> Result<Self> {
        options.prefix.truncate(options.prefix.trim_end_matches('/').len());
        let mut connecting = ConnectOptions::new().with_require_leader(true);
        let mut is_known = options.user.is_some();
        if let Some((name, password)) = &options.user {
            secrets::remember(password);
            connecting = connecting.with_user(name, password);
        }
        if let Some(folder) = &options.tls_dir {
            let mut tls = TlsOptions::new().ca_certificate(Certificate::from_pem(read(folder, CA_FILE)?));
            if folder.join(CERTIFICATE_FILE).exists() {
                tls = tls.identity(Identity::from_pem(read(folder, CERTIFICATE_FILE)?, read(folder, KEY_FILE)?));
                is_known = true;
            }
            connecting = connecting.with_tls(tls);
        }
        options.urls.iter().try_for_each(|url| check_url(url, options.tls_dir.is_some(), is_known))?;
        Ok(Self { options, connecting, current: Mutex::default(), turn: Default::default(), trouble: Mutex::default() })
    }

    /// Makes one try. After a failure the next call connects afresh, which also renews the token.
    pub(super) async fn call<T, F>(&self, call: impl FnOnce(Client) -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, etcd_client::Error>>,
    {
        let failures = self.current.lock().0;
        let url = &self.options.urls[failures % self.options.urls.len()];
        // Leaves a leader the time to try another member.
        let outcome = timeout(self.options.lease / 3, async { call(self.connect(url).await?).await }).await;
        let cause = match outcome {
            Ok(Ok(answer)) => {
                if self.trouble.lock().take().is_some() {
                    info!("etcd answers again.");
                }
                return Ok(answer);
            }
            Ok(Err(etcd_client::Error::GRpcStatus(status))) if is_refusal(&status) => {
                return Err(Failure::Refused(Error::invalid(format!("etcd at {url} refused: {}.", status.message()))));
            }
            Ok(Err(etcd_client::Error::GRpcStatus(status))) => {
                std::error::Error::source(&status).map_or_else(|| status.message().to_owned(), root_cause)
            }
            Ok(Err(etcd_client::Error::TransportError(error))) => {
                let cause = root_cause(&error);
                return Err(Failure::Refused(Error::invalid(format!("Cannot use --etcd-tls-dir for {url}: {cause}."))));
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it timed out".to_owned(),
        };
        if self.trouble.lock().replace(cause.clone()).as_ref() != Some(&cause) {
            warn!("A call to etcd at {url} failed: {cause}.");
        }
        let mut current = self.current.lock();
        if current.0 == failures {
            *current = (failures + 1, None);
        }
        Err(Failure::Unreachable)
    }

    async fn connect(&self, url: &str) -> Result<Client, etcd_client::Error> {
        let _turn = self.turn.lock().await;
        let known = self.current.lock().1.clone();
        if let Some(client) = known {
            return Ok(client);
        }
        let client = Client::connect([url], Some(self.connecting.clone())).await?;
        self.current.lock().1 = Some(client.clone());
        Ok(client)
    }
}

/// A wrong password, a missing right, or no space. etcd gives a token that predates a change of its users the
/// same code as a wrong password, so only the text tells them apart.
fn is_refusal(status: &tonic::Status) -> bool {
    match status.code() {
        Code::InvalidArgument => !status.message().contains("revision of auth store is old"),
        Code::ResourceExhausted => !status.message().contains("too many requests"),
        code => matches!(code, Code::PermissionDenied | Code::FailedPrecondition),
    }
}

fn read(folder: &Path, name: &str) -> Result<Vec<u8>> {
    let file = folder.join(name);
    std::fs::read(&file).map_err(|error| Error::invalid(format!("Cannot read {}: {error}.", file.display())))
}

/// Whoever can write a job to etcd can run it, so off loopback etcd must know who calls.
fn check_url(url: &str, has_tls: bool, is_known: bool) -> Result<()> {
    let parsed = url.parse::<Uri>().ok().filter(|parsed| parsed.port().is_some() && !url.contains('@'));
    let Some((parsed, host)) = parsed.as_ref().and_then(|parsed| Some((parsed, parsed.host()?))) else {
        return Err(Error::invalid("--etcd takes addresses such as https://HOST:2379, with commas between them."));
    };
    match (parsed.scheme_str(), has_tls) {
        (None, _) | (Some("http"), false) | (Some("https"), true) => {}
        (_, true) => return Err(Error::invalid(format!("With --etcd-tls-dir, `{url}` must begin with https://."))),
        (_, false) => {
            return Err(Error::invalid(format!("Without --etcd-tls-dir, `{url}` must begin with http://.")));
        }
    }
    if (has_tls && is_known) || (Address { host: host.trim_matches(['[', ']']).to_owned(), port: 0 }).is_loopback() {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "`{host}` is not a loopback address, so etcd needs TLS and authentication. Give --etcd-tls-dir with \
         {CA_FILE}, and either --etcd-user or {CERTIFICATE_FILE} and {KEY_FILE} in that folder."
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn off_loopback_needs_tls_and_a_name() {
        for (url, has_tls, is_known, is_allowed) in [
            ("http://127.0.0.1:2379", false, false, true),
            ("localhost:2379", false, false, true),
            ("https://[::1]:2379", true, false, true),
            ("https://etcd.invalid:2379", true, true, true),
            ("https://etcd.invalid:2379", true, false, false),
            ("http://etcd.invalid:2379", false, true, false),
            ("http://etcd.invalid:2379", true, true, false),
            ("http://me:hush@127.0.0.1:2379", false, false, false),
        ] {
            assert_eq!(check_url(url, has_tls, is_known).is_ok(), is_allowed, "{url}");
        }
    }
}
