//! The secret that a cluster's clients and nodes share.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use headrace_plan::{Error, Result};
use subtle::ConstantTimeEq;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::{Request, Status};

const VARIABLE: &str = "HEADRACE_TOKEN";
const HEADER: &str = "authorization";
const SCHEME: &str = "Bearer ";
const SCHEDULER_START: Duration = Duration::from_secs(10);

/// As an interceptor, it adds itself to a client's calls.
#[derive(Clone)]
pub struct Token(AsciiMetadataValue);

impl Token {
    pub fn new(secret: &str) -> Result<Self> {
        let secret = secret.trim();
        match format!("{SCHEME}{secret}").parse::<AsciiMetadataValue>() {
            Ok(mut header) if !secret.is_empty() && secret.is_ascii() => {
                header.set_sensitive(true);
                headrace_plan::secrets::remember(secret);
                Ok(Self(header))
            }
            _ => Err(Error::invalid("The cluster's token must be one line of ASCII text, and not empty.")),
        }
    }

    /// The token in `file`, else in the environment, else in the user's config folder.
    pub fn find(file: Option<&Path>) -> Result<Self> {
        Self::given(file)?.map_or_else(|| Self::read(&Self::default_file()?), Ok)
    }

    /// As [`Token::find`], but gives a scheduler that is starting at the same moment time to make it.
    pub async fn wait_for(file: Option<&Path>) -> Result<Self> {
        let deadline = Instant::now() + SCHEDULER_START;
        while Self::given(file)?.is_none() && !Self::default_file()?.exists() && Instant::now() < deadline {
            tokio::time::sleep(SCHEDULER_START / 200).await;
        }
        Self::find(file)
    }

    /// As [`Token::find`], but makes the one in the config folder if there is none.
    pub fn find_or_create(file: Option<&Path>) -> Result<Self> {
        if let Some(token) = Self::given(file)? {
            return Ok(token);
        }
        let path = Self::default_file()?;
        if !path.exists() {
            create(&path).map_err(|e| Error::failed(format!("Cannot write the token to {}: {e}.", path.display())))?;
        }
        Self::read(&path)
    }

    pub fn random_secret() -> String {
        format!("{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>())
    }

    /// Where a scheduler keeps the token that it makes.
    pub fn default_file() -> Result<PathBuf> {
        let folder =
            dirs::config_dir().ok_or_else(|| Error::invalid(format!("There is no config folder. Set {VARIABLE}.")))?;
        Ok(folder.join("headrace").join("token"))
    }

    pub fn secret(&self) -> String {
        String::from_utf8_lossy(&self.0.as_bytes()[SCHEME.len()..]).into_owned()
    }

    /// Takes as long for a near miss as for a far one.
    pub fn matches(&self, secret: &str) -> bool {
        self.0.as_bytes()[SCHEME.len()..].ct_eq(secret.as_bytes()).into()
    }

    pub(crate) fn check(&self, request: &Request<()>) -> Result<(), Status> {
        let given = request.metadata().get(HEADER).and_then(|header| header.to_str().ok()?.strip_prefix(SCHEME));
        if given.is_some_and(|secret| self.matches(secret)) {
            return Ok(());
        }
        Err(Status::unauthenticated(format!(
            "The cluster refused the token. Give its token in {VARIABLE} or with --token-file."
        )))
    }

    fn given(file: Option<&Path>) -> Result<Option<Self>> {
        match file {
            Some(file) => Self::read(file).map(Some),
            None => std::env::var(VARIABLE).ok().map(|secret| Self::new(&secret)).transpose(),
        }
    }

    fn read(path: &Path) -> Result<Self> {
        Self::new(&std::fs::read_to_string(path).map_err(|error| {
            Error::invalid(format!(
                "Cannot read the cluster's token from {}: {error}. Start the scheduler as this user, \
                 or give its token in {VARIABLE} or with --token-file.",
                path.display()
            ))
        })?)
    }
}

impl Interceptor for Token {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        request.metadata_mut().insert(HEADER, self.0.clone());
        Ok(request)
    }
}

impl std::fmt::Debug for Token {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Token")
    }
}

/// Temporary files have mode 0600. If two schedulers start at once, the first rename wins.
fn create(path: &Path) -> std::io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(file, "{}", Token::random_secret())?;
    match file.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_guard_admits_only_its_own_token() {
        let mut guard = crate::Credentials::plain(Token::new("right").unwrap()).client_guard();
        let signed = |secret| Token::new(secret).unwrap().call(Request::new(())).unwrap();
        assert!(guard.call(signed("right\n")).is_ok());
        assert!(guard.call(signed("wrong")).is_err());
        assert!(guard.call(Request::new(())).is_err());
        assert!(Token::new(" ").is_err());
    }
}
