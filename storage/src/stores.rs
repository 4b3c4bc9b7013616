//! The object stores of one process.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use datafusion::execution::object_store::ObjectStoreRegistry;
use headrace_functions::errors::to_datafusion;
use headrace_plan::settings::{self, Setting};
use headrace_plan::{Error, Result, Settings};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::client::{HttpError, HttpErrorKind};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::{ClientConfigKey, ObjectStore, RetryConfig};
use parking_lot::Mutex;
use url::{Position, Url};

use crate::confinement;
use crate::location::Location;
use crate::replies::Connector;

/// Where a client without credentials asks Amazon's metadata service for some.
const METADATA_TOKEN_PATH: &str = "/latest/api/token";

/// Makes each bucket's client when it is first used. Settings win over environment variables.
pub struct Stores {
    settings: Settings,
    opened: Mutex<HashMap<String, Arc<dyn ObjectStore>>>,
}

impl Stores {
    pub fn new(settings: &Settings) -> Self {
        Self { settings: settings.clone(), opened: Mutex::default() }
    }

    /// The store that holds `location`, whose key there is [`Location::path`].
    pub fn store(&self, location: &Location) -> Result<Arc<dyn ObjectStore>> {
        confinement::check(location)?;
        self.open(&location.url())
    }

    fn open(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        let root = &url[..Position::BeforePath];
        let mut opened = self.opened.lock();
        if let Some(store) = opened.get(root) {
            return Ok(Arc::clone(store));
        }
        let unusable = |error| Error::invalid(format!("The settings for `{root}` cannot be used: {error}"));
        let store: Arc<dyn ObjectStore> = match url.scheme() {
            "file" => Arc::new(LocalFileSystem::new()),
            "s3" | "s3a" | "s3n" => Arc::new(self.s3(url)?.build().map_err(unusable)?),
            "gs" => Arc::new(self.google(url).build().map_err(unusable)?),
            "abfs" | "abfss" => Arc::new(self.azure(url).build().map_err(unusable)?),
            scheme => return Err(Error::unsupported(format!("Headrace cannot reach `{scheme}://` paths."))),
        };
        let store = confinement::confine(store, Location::try_from(format!("{root}/"))?);
        opened.insert(root.to_owned(), Arc::clone(&store));
        Ok(store)
    }

    fn s3(&self, url: &Url) -> Result<AmazonS3Builder> {
        let bucket = url.host_str().unwrap_or_default();
        let mut builder = AmazonS3Builder::from_env()
            .with_bucket_name(bucket)
            .with_retry(self.retries())
            .with_http_connector(Connector);
        for (setting, key) in [
            (&settings::S3_ACCESS_KEY, AmazonS3ConfigKey::AccessKeyId),
            (&settings::S3_SECRET_KEY, AmazonS3ConfigKey::SecretAccessKey),
            (&settings::S3_SESSION_TOKEN, AmazonS3ConfigKey::Token),
            (&settings::S3_REGION, AmazonS3ConfigKey::Region),
        ] {
            if let Some(value) = self.settings.text(setting) {
                builder = builder.with_config(key, value);
            }
        }
        let endpoint = (self.settings.text(&settings::S3_ENDPOINT).map(str::to_owned))
            .or_else(|| builder.get_config_value(&AmazonS3ConfigKey::S3Endpoint))
            .or_else(|| builder.get_config_value(&AmazonS3ConfigKey::Endpoint));
        if let Some(endpoint) = endpoint {
            let default_scheme = if self.settings.flag(&settings::S3_SSL) { "https" } else { "http" };
            let (scheme, host) = endpoint.split_once("://").unwrap_or((default_scheme, &endpoint));
            let is_virtual_host = self.settings.is(&settings::S3_PATH_STYLE, "false");
            let address =
                if is_virtual_host { format!("{scheme}://{bucket}.{host}") } else { format!("{scheme}://{host}") };
            builder = builder
                .with_config(AmazonS3ConfigKey::S3Endpoint, &address)
                .with_endpoint(address)
                .with_virtual_hosted_style_request(is_virtual_host)
                .with_allow_http(scheme == "http");
        }
        if self.settings.text(&settings::S3_CREDENTIALS_PROVIDER).is_some_and(|class| class.contains("Anonymous")) {
            builder = builder.with_skip_signature(true);
        }
        check_s3_credentials(&builder, bucket)?;
        Ok(builder)
    }

    fn google(&self, url: &Url) -> GoogleCloudStorageBuilder {
        let builder = GoogleCloudStorageBuilder::from_env()
            .with_bucket_name(url.host_str().unwrap_or_default())
            .with_retry(self.retries())
            .with_http_connector(Connector);
        match self.settings.text(&settings::GCS_KEY_FILE) {
            Some(file) => builder.with_service_account_path(file),
            None => builder,
        }
    }

    fn azure(&self, url: &Url) -> MicrosoftAzureBuilder {
        let mut builder = MicrosoftAzureBuilder::from_env()
            .with_url(&url[..Position::BeforePath])
            .with_retry(self.retries())
            .with_http_connector(Connector);
        // Hadoop looks for a setting under the account's host name first.
        let host = url.host_str().unwrap_or_default();
        let value = |setting: &Setting| {
            self.settings.given(&format!("{}.{host}", setting.name)).or_else(|| self.settings.text(setting))
        };
        for (setting, key) in [
            (&settings::AZURE_ACCOUNT_KEY, AzureConfigKey::AccessKey),
            (&settings::AZURE_SAS_TOKEN, AzureConfigKey::SasKey),
            (&settings::AZURE_CLIENT_ID, AzureConfigKey::ClientId),
            (&settings::AZURE_CLIENT_SECRET, AzureConfigKey::ClientSecret),
        ] {
            if let Some(value) = value(setting) {
                builder = builder.with_config(key, value);
            }
        }
        // The endpoint has the form https://AUTHORITY/TENANT/oauth2/token.
        if let Some(endpoint) = value(&settings::AZURE_TOKEN_ENDPOINT).and_then(|text| Url::parse(text).ok()) {
            let tenant = endpoint.path_segments().and_then(|mut segments| segments.next()).unwrap_or_default();
            builder = builder.with_tenant_id(tenant).with_authority_host(&endpoint[..Position::BeforePath]);
        }
        if builder.get_config_value(&AzureConfigKey::Endpoint).is_some_and(|address| address.starts_with("http://")) {
            builder = builder.with_config(AzureConfigKey::Client(ClientConfigKey::AllowHttp), "true");
        }
        builder
    }

    fn retries(&self) -> RetryConfig {
        let max_retries = self.settings.number(&settings::STORE_RETRIES).map_or(0, |count| count.max(0) as usize);
        RetryConfig { max_retries, retry_timeout: Duration::from_secs(120), ..RetryConfig::default() }
    }
}

/// Without any credentials the client asks the machine's metadata service, which the user may forbid.
fn check_s3_credentials(builder: &AmazonS3Builder, bucket: &str) -> Result<()> {
    let [has_id, has_secret] = [AmazonS3ConfigKey::AccessKeyId, AmazonS3ConfigKey::SecretAccessKey]
        .map(|key| builder.get_config_value(&key).is_some());
    if has_id != has_secret {
        return Err(no_s3_credentials(bucket));
    }
    let has_source = [
        AmazonS3ConfigKey::AccessKeyId,
        AmazonS3ConfigKey::WebIdentityTokenFile,
        AmazonS3ConfigKey::ContainerCredentialsRelativeUri,
        AmazonS3ConfigKey::ContainerCredentialsFullUri,
    ]
    .iter()
    .any(|key| builder.get_config_value(key).is_some());
    let is_anonymous = builder.get_config_value(&AmazonS3ConfigKey::SkipSignature).is_some_and(|value| value == "true");
    let may_ask_machine =
        !std::env::var("AWS_EC2_METADATA_DISABLED").is_ok_and(|value| value.eq_ignore_ascii_case("true"));
    if has_source || is_anonymous || may_ask_machine {
        return Ok(());
    }
    Err(no_s3_credentials(bucket))
}

fn no_s3_credentials(bucket: &str) -> Error {
    Error::invalid(format!(
        "There are no credentials for the bucket `{bucket}`. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or `{}` and `{}`.",
        settings::S3_ACCESS_KEY.name,
        settings::S3_SECRET_KEY.name
    ))
}

/// Explains a store's failure at `location`.
pub fn store_error(location: &Location, error: object_store::Error) -> Error {
    if let Some(refusal) = std::error::Error::source(&error).and_then(|cause| cause.downcast_ref::<Error>()) {
        return refusal.clone();
    }
    let causes = || std::iter::successors(Some::<&dyn std::error::Error>(&error), |cause| cause.source());
    let request = causes().find_map(|cause| cause.downcast_ref::<HttpError>());
    // The library keeps a reply's code and a request's address only in its messages.
    let (text, url) = (error.to_string(), location.url());
    let bucket = url.host_str().unwrap_or_default();
    match &error {
        _ if text.contains("<Code>NoSuchBucket</Code>") => {
            Error::failed(format!("The bucket `{bucket}` does not exist. Check its name and the endpoint."))
        }
        _ if text.contains(METADATA_TOKEN_PATH) => no_s3_credentials(bucket),
        _ if request.is_some_and(|request| request.kind() == HttpErrorKind::Connect) => Error::failed(format!(
            "The store of `{location}` cannot be reached: {}. Check the endpoint, which is https unless it starts \
             with http://.",
            without_queries(&causes().last().map(ToString::to_string).unwrap_or_default())
        )),
        object_store::Error::NotFound { .. } => missing_file(location),
        object_store::Error::PermissionDenied { .. } | object_store::Error::Unauthenticated { .. } => {
            Error::failed(format!("The store refused access to `{location}`. Check the credentials and their rights."))
        }
        _ => Error::failed(format!("The store failed at `{location}`: {}", without_queries(&text))),
    }
}

/// Explains a local file system's failure at `location`.
pub fn io_error(location: &Location, error: std::io::Error) -> Error {
    match error.downcast::<Error>() {
        Ok(ours) => ours,
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => missing_file(location),
        Err(error) => Error::failed(format!("`{location}` cannot be accessed: {error}")),
    }
}

fn missing_file(location: &Location) -> Error {
    Error::runtime(
        "FAILED_READ_FILE.FILE_NOT_EXIST",
        format!("`{location}` does not exist. Another job may have replaced it since this one was planned."),
    )
}

/// `message` without the queries of its URLs, which can hold signatures.
pub fn without_queries(message: &str) -> String {
    let words = message.split(' ').map(|word| match word.split_once('?') {
        Some((address, _)) if address.contains("://") => address,
        _ => word,
    });
    words.collect::<Vec<_>>().join(" ")
}

impl fmt::Debug for Stores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Stores")
    }
}

impl ObjectStoreRegistry for Stores {
    fn register_store(&self, url: &Url, store: Arc<dyn ObjectStore>) -> Option<Arc<dyn ObjectStore>> {
        self.opened.lock().insert(url[..Position::BeforePath].to_owned(), store)
    }

    fn get_store(&self, url: &Url) -> datafusion::error::Result<Arc<dyn ObjectStore>> {
        self.open(url).map_err(to_datafusion)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn messages_drop_signatures() {
        assert_eq!(without_queries("GET https://a/b?sig=hush failed, why?"), "GET https://a/b failed, why?");
    }
}
