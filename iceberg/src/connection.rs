//! How a catalog is reached, in the keys of Iceberg's own libraries.

use std::collections::BTreeMap;

use headrace_plan::settings::{
    METASTORE_URIS, S3_ACCESS_KEY, S3_ENDPOINT, S3_REGION, S3_SECRET_KEY, S3_SESSION_TOKEN, Setting,
};
use headrace_plan::{Error, Result, Settings};
use headrace_storage::confinement;

pub(crate) const HEADER: &str = "header.";
/// A confined scheduler's variable, with the addresses that its jobs may name, between commas.
const ALLOWED_ADDRESSES: &str = "HEADRACE_ICEBERG_CATALOGS";
const KEYS: [&str; 22] = [
    "type",
    "catalog-impl",
    "uri",
    "warehouse",
    "prefix",
    "token",
    "credential",
    "oauth2-server-uri",
    "scope",
    "audience",
    "resource",
    "rest.auth.type",
    "rest.sigv4-enabled",
    "rest.signing-name",
    "rest.signing-region",
    "rest.access-key-id",
    "rest.secret-access-key",
    "rest.session-token",
    "client.region",
    "client.access-key-id",
    "client.secret-access-key",
    "client.session-token",
];
/// These only choose or tune other libraries' parts.
const INERT_KEYS: [&str; 8] = [
    "cache-enabled",
    "cache.expiration-interval-ms",
    "clients",
    "description",
    "hive.hive2-compatible",
    "io-impl",
    "s3.path-style-access",
    "token-refresh-enabled",
];
/// Files are reached through the process's stores, so each of these may only repeat its setting or its variable.
const STORE_KEYS: [(&str, &Setting, &str); 5] = [
    ("s3.endpoint", &S3_ENDPOINT, "AWS_ENDPOINT_URL"),
    ("s3.region", &S3_REGION, "AWS_REGION"),
    ("s3.access-key-id", &S3_ACCESS_KEY, "AWS_ACCESS_KEY_ID"),
    ("s3.secret-access-key", &S3_SECRET_KEY, "AWS_SECRET_ACCESS_KEY"),
    ("s3.session-token", &S3_SESSION_TOKEN, "AWS_SESSION_TOKEN"),
];

/// It holds secrets, so it has no `Debug`.
#[derive(Clone, Default)]
pub struct Connection(BTreeMap<String, String>);

pub(crate) enum Kind<'a> {
    Rest(&'a str),
    Hive(&'a str),
}

impl Connection {
    /// Without any keys, it is the session's Hive Metastore. `_` may stand for `-`, and `catalog_uri` for `uri`.
    pub fn new<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Self> {
        let mut keys = BTreeMap::new();
        for (given, value) in pairs {
            let key = Self::key(given).ok_or_else(|| {
                Error::unsupported(format!("Headrace does not support the key `{given}` of an Iceberg catalog."))
                    .suggesting(given, KEYS.into_iter().chain(["catalog_uri"]))
            })?;
            if value.trim().contains(char::is_control) {
                return Err(Error::invalid(format!("The Iceberg catalog's `{given}` holds a control character.")));
            }
            keys.insert(key, value.trim().to_owned());
        }
        Ok(Self(keys))
    }

    /// The usual spelling of a key, if it is one.
    pub fn key(given: &str) -> Option<String> {
        let key = given.to_lowercase();
        if key.starts_with(HEADER) {
            return Some(key);
        }
        let key = key.replace('_', "-").replace("catalog-uri", "uri");
        let mut known = KEYS.into_iter().chain(INERT_KEYS).chain(STORE_KEYS.map(|(key, ..)| key));
        known.any(|known| known == key).then_some(key)
    }

    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub(crate) fn headers(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|(key, value)| Some((key.strip_prefix(HEADER)?, value.as_str())))
    }

    pub(crate) fn kind<'a>(&'a self, settings: &'a Settings) -> Result<Kind<'a>> {
        let uri = self.get("uri");
        let usual = if uri.is_none_or(|uri| uri.starts_with("thrift:")) { "hive" } else { "rest" };
        match self.get("type").or(self.get("catalog-impl")).unwrap_or(usual).to_lowercase().as_str() {
            "rest" | "org.apache.iceberg.rest.restcatalog" => {
                uri.map(Kind::Rest).ok_or_else(|| Error::invalid("A REST catalog needs a `uri`."))
            }
            "hive" | "org.apache.iceberg.hive.hivecatalog" => {
                uri.or(settings.text(&METASTORE_URIS)).map(Kind::Hive).ok_or_else(|| {
                    Error::invalid(format!(
                        "The Iceberg catalog has no `uri`, and `{}` is not set.",
                        METASTORE_URIS.name
                    ))
                })
            }
            other => Err(Error::unsupported(format!(
                "Headrace reaches Iceberg catalogs of the types `rest` and `hive`, and not `{other}`."
            ))),
        }
    }

    /// A job that may not run code may not have the scheduler call a server of its own choice either.
    pub(crate) fn check_addresses(&self, settings: &Settings) -> Result<()> {
        if confinement::check_code_allowed().is_ok() {
            return Ok(());
        }
        let listed = std::env::var(ALLOWED_ADDRESSES).unwrap_or_default();
        let metastore = settings.text(&METASTORE_URIS).unwrap_or_default();
        let is_allowed = |address: &str| {
            let mut allowed = listed.split(',').chain(metastore.split(','));
            allowed.any(|own| own.trim().trim_end_matches('/') == address.trim().trim_end_matches('/'))
        };
        for key in ["uri", "oauth2-server-uri"] {
            let Some(given) = self.get(key) else { continue };
            let is_list =
                given.split(',').all(|address| address.trim().starts_with("thrift://") && is_allowed(address));
            if !is_list && !is_allowed(given) {
                let message = format!(
                    "This cluster confines jobs with --allow-root, and the Iceberg catalog's `{key}` is not in its \
                     scheduler's {ALLOWED_ADDRESSES}."
                );
                return Err(Error::analysis("INSUFFICIENT_PERMISSIONS", message));
            }
        }
        Ok(())
    }

    pub(crate) fn check_store(&self, settings: &Settings) -> Result<()> {
        for (key, setting, variable) in STORE_KEYS {
            let usual = (key == "s3.region").then(|| "us-east-1".to_owned());
            let used = store_value(key, settings).or(usual).unwrap_or_default();
            if self.get(key).is_some_and(|given| given.trim_end_matches('/') != used.trim_end_matches('/')) {
                return Err(Error::unsupported(format!(
                    "An Iceberg catalog cannot have its own `{key}`. Give it as `{}` or {variable}.",
                    setting.name
                )));
            }
        }
        Ok(())
    }
}

/// What the process's S3 stores have for one of the `s3.` keys.
pub(crate) fn store_value(key: &str, settings: &Settings) -> Option<String> {
    let (_, setting, variable) = STORE_KEYS.iter().find(|(own, ..)| *own == key)?;
    settings.text(setting).map(str::to_owned).or_else(|| std::env::var(variable).ok())
}
