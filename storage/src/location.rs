//! Where a file or folder is.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion::execution::runtime_env::RuntimeEnv;
use headrace_functions::errors::from_datafusion;
use headrace_plan::{Error, Result};
use object_store::ObjectStore;
use object_store::path::Path;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use url::Url;

const REMOTE_SCHEMES: [&str; 6] = ["s3", "s3a", "s3n", "gs", "abfs", "abfss"];
const LOCAL_ROOT: &str = "file://";
const ESCAPED_IN_URLS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.').remove(b'~').remove(b'=');

/// An absolute path in one store.
///
/// As in Hadoop, its text is literal: `%20` is three characters, and `#` and `?` mean nothing. Only
/// [`url`](Self::url) and [`from_url`](Self::from_url) deal in percent-encoding.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Location {
    /// The scheme and authority, such as `s3a://bucket`.
    root: Arc<str>,
    path: Path,
}

impl Location {
    /// Reads a path as a user or a catalog gives it. A relative one starts at `working_dir`.
    pub fn parse(text: &str, working_dir: &std::path::Path) -> Result<Self> {
        if text.is_empty() {
            return Err(Error::invalid("A path cannot be empty."));
        }
        if let Some(local) = text.strip_prefix("file:") {
            let local = local.strip_prefix("//localhost/").map_or_else(|| local.to_owned(), |rest| format!("/{rest}"));
            return Self::local(&working_dir.join(local));
        }
        let Some((scheme, rest)) = split_scheme(text) else {
            return Self::local(&working_dir.join(text));
        };
        let scheme = scheme.to_lowercase();
        if !REMOTE_SCHEMES.contains(&scheme.as_str()) {
            return Err(Error::unsupported(format!(
                "Headrace cannot reach `{scheme}://` paths. It supports local files, s3://, s3a://, gs:// and abfss://."
            )));
        }
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        if authority.contains(':') {
            return Err(Error::invalid(format!(
                "A `{scheme}://` path cannot hold keys or a port. Give them as settings instead."
            )));
        }
        let root = format!("{scheme}://{authority}");
        if authority.is_empty() || Url::parse(&root).is_err() {
            return Err(Error::invalid(format!("The path `{text}` does not name a bucket.")));
        }
        Self { root: root.into(), path: Path::ROOT }.join(path)
    }

    /// An absolute path on this machine.
    pub fn local(path: &std::path::Path) -> Result<Self> {
        match path.to_str() {
            Some(text) if path.is_absolute() => Self { root: LOCAL_ROOT.into(), path: Path::ROOT }.join(text),
            Some(text) => Err(Error::invalid(format!("The path `{text}` must be absolute."))),
            None => Err(Error::invalid(format!("The path `{}` is not valid UTF-8.", path.display()))),
        }
    }

    /// Reads a percent-encoded URL.
    pub fn from_url(url: &Url) -> Result<Self> {
        Self::try_from(percent_decode_str(url.as_str()).decode_utf8_lossy().into_owned())
    }

    /// Appends literal segments, which `/` separates. `.` and `..` mean what they do in a shell.
    pub fn join(&self, relative: &str) -> Result<Self> {
        let mut segments: Vec<&str> = self.path.as_ref().split_terminator('/').collect();
        for segment in relative.split('/') {
            match segment {
                "" | "." => {}
                ".." => drop(segments.pop()),
                name => segments.push(name),
            }
        }
        let path = Path::parse(segments.join("/")).map_err(|_| {
            Error::invalid(format!("The path `{}` holds a control character.", relative.escape_debug()))
        })?;
        Ok(self.with_path(path))
    }

    /// Another path in the same store.
    #[must_use]
    pub fn with_path(&self, path: Path) -> Self {
        Self { root: Arc::clone(&self.root), path }
    }

    pub fn parent(&self) -> Option<Self> {
        self.path.parent().map(|path| self.with_path(path))
    }

    /// The last segment, which is empty at a store's root.
    pub fn name(&self) -> &str {
        self.path.filename().unwrap_or_default()
    }

    /// The key in the store.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The segments below `folder`, if this is inside it. They are empty for `folder` itself.
    pub fn relative_to(&self, folder: &Self) -> Option<&str> {
        let rest = self.path.as_ref().strip_prefix(folder.path.as_ref()).filter(|_| self.root == folder.root)?;
        if rest.is_empty() || folder.path.is_root() { Some(rest) } else { rest.strip_prefix('/') }
    }

    /// The path on this machine, unless the store is remote.
    pub fn local_path(&self) -> Option<PathBuf> {
        (&*self.root == LOCAL_ROOT).then(|| format!("/{}", self.path).into())
    }

    /// The kind of store, under one of its schemes, and the bucket.
    pub(crate) fn store_name(&self) -> (&str, &str) {
        match self.root.split_once("://").unwrap_or_default() {
            ("s3a" | "s3n", bucket) => ("s3", bucket),
            ("abfss", container) => ("abfs", container),
            name => name,
        }
    }

    /// The percent-encoded form, without a closing slash.
    pub fn url(&self) -> Url {
        let path = utf8_percent_encode(self.path.as_ref(), ESCAPED_IN_URLS);
        Url::parse(&format!("{}/{path}", self.root)).expect("the root was checked and the path is escaped")
    }

    /// The store, as a running operator finds it.
    pub fn store(&self, runtime: &RuntimeEnv) -> Result<Arc<dyn ObjectStore>> {
        crate::confinement::check(self)?;
        runtime.object_store_registry.get_store(&self.url()).map_err(from_datafusion)
    }

    /// The form that Hadoop and metastores keep: literal, and with `file:` before a local path.
    pub fn qualified(&self) -> String {
        if self.local_path().is_some() { format!("file:{self}") } else { self.to_string() }
    }
}

fn split_scheme(text: &str) -> Option<(&str, &str)> {
    text.split_once("://").filter(|(scheme, _)| !scheme.is_empty() && scheme.chars().all(|c| c.is_ascii_alphanumeric()))
}

/// `/data/t` or `s3a://bucket/t`.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.root.strip_prefix(LOCAL_ROOT).unwrap_or(&self.root), self.path)
    }
}

impl From<Location> for String {
    fn from(location: Location) -> Self {
        location.to_string()
    }
}

/// Reads an absolute location.
impl TryFrom<String> for Location {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        Self::parse(&text, std::path::Path::new(""))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<Location> {
        Location::parse(text, std::path::Path::new("/home/a b"))
    }

    #[test]
    fn paths_are_literal_and_start_at_the_working_folder() {
        for (text, shown) in [
            ("t/", "/home/a b/t"),
            ("../x//./100%25 #1?/é", "/home/x/100%25 #1?/é"),
            ("file:/x", "/x"),
            ("file:///x", "/x"),
            ("a:b/c", "/home/a b/a:b/c"),
            ("S3A://lake/k=a%2Fb/", "s3a://lake/k=a%2Fb"),
            ("abfss://box@me.dfs.core.windows.net/t", "abfss://box@me.dfs.core.windows.net/t"),
        ] {
            let location = parse(text).unwrap();
            assert_eq!(location.to_string(), shown);
            assert_eq!(Location::from_url(&location.url()).unwrap(), location);
            assert_eq!(Location::try_from(location.qualified()).unwrap(), location);
        }
    }

    #[test]
    fn refuses_other_stores_and_keys_in_paths() {
        assert!(parse("hdfs://node/t").unwrap_err().message.contains("hdfs"));
        assert!(!parse("s3a://id:hush@lake/t").unwrap_err().message.contains("hush"));
    }

    #[test]
    fn relative_paths_end_at_segments() {
        let folder = parse("/t").unwrap();
        assert_eq!(parse("/t/k=1/f").unwrap().relative_to(&folder), Some("k=1/f"));
        assert_eq!(parse("/t2/f").unwrap().relative_to(&folder), None);
    }
}
