//! Requests to a REST catalog, with a token, an OAuth credential or AWS's signature.

use std::time::Duration;

use headrace_plan::{Error, Result, Settings};
use headrace_storage::confinement;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderName, HeaderValue, Method, StatusCode};
use object_store::ClientOptions;
use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::client::{HttpClient, HttpConnector, HttpRequest, ReqwestConnector};
use parking_lot::Mutex;
use serde_json::Value;
use url::{Url, form_urlencoded};

use crate::connection::{Connection, store_value};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const CALL_TIMEOUT: Duration = Duration::from_secs(120);
/// The REST specification's own status for a token that has expired.
const EXPIRED: u16 = 419;
const LONGEST_REASON: usize = 500;

pub(super) struct Client {
    http: HttpClient,
    connection: Connection,
    token_url: Url,
    token: Mutex<Option<String>>,
    signer: Option<Signer>,
}

struct Signer {
    keys: AwsCredential,
    service: String,
    region: String,
}

pub(super) struct Reply {
    pub status: StatusCode,
    /// Null unless it is JSON.
    pub body: Value,
}

impl Reply {
    /// The body, if the server did `action`.
    pub fn success(self, action: &str) -> Result<Value> {
        if self.status.is_success() { Ok(self.body) } else { Err(self.failure(action)) }
    }

    pub fn failure(&self, action: &str) -> Error {
        let reasons = [&self.body["error"]["message"], &self.body["error_description"], &self.body["error"]];
        let reason = match reasons.into_iter().find_map(Value::as_str) {
            Some(reason) => {
                format!(": {}.", reason.trim_end_matches('.').chars().take(LONGEST_REASON).collect::<String>())
            }
            None => ".".to_owned(),
        };
        let advice = match self.status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => " Check its `token`, `credential` or signing keys.",
            _ => "",
        };
        Error::failed(format!("The Iceberg catalog did not {action} ({}){reason}{advice}", self.status))
    }
}

pub(super) fn parse_url(text: &str) -> Result<Url> {
    let is_plain = |url: &Url| ["http", "https"].contains(&url.scheme()) && url.username().is_empty();
    Url::parse(text).ok().filter(|url| is_plain(url) && url.password().is_none()).ok_or_else(|| {
        Error::invalid("An Iceberg catalog's address begins with http://, https:// or thrift://, and holds no user.")
    })
}

impl Client {
    pub fn new(connection: &Connection, uri: &str, settings: &Settings) -> Result<Self> {
        let is_signed = match connection.get("rest.auth.type").map(str::to_lowercase).as_deref() {
            Some("sigv4") => true,
            None | Some("oauth2" | "none") => {
                connection.get("rest.sigv4-enabled").is_some_and(|flag| flag.eq_ignore_ascii_case("true"))
            }
            Some(other) => {
                return Err(Error::unsupported(format!("Headrace does not support the `rest.auth.type` `{other}`.")));
            }
        };
        let options =
            ClientOptions::new().with_allow_http(true).with_connect_timeout(CONNECT_TIMEOUT).with_timeout(CALL_TIMEOUT);
        let usual_token_url = format!("{}/v1/oauth/tokens", uri.trim_end_matches('/'));
        Ok(Self {
            http: ReqwestConnector::default().connect(&options).map_err(Error::failed)?,
            connection: connection.clone(),
            token_url: parse_url(connection.get("oauth2-server-uri").unwrap_or(&usual_token_url))?,
            token: Mutex::new(connection.get("token").map(str::to_owned)),
            signer: is_signed.then(|| Signer::new(connection, settings)).transpose()?,
        })
    }

    /// An error means that no answer came.
    pub async fn send(&self, method: Method, url: &str, body: Option<&Value>) -> Result<Reply> {
        let (url, credential) = (parse_url(url)?, self.connection.get("credential"));
        if credential.is_none() || self.token.lock().is_some() {
            let reply = self.execute(self.authorized(method.clone(), &url, body)?, &url).await?;
            if credential.is_none() || (reply.status != StatusCode::UNAUTHORIZED && reply.status != EXPIRED) {
                return Ok(reply);
            }
        }
        let token = self.new_token(credential.unwrap_or_default()).await?;
        *self.token.lock() = Some(token);
        self.execute(self.authorized(method, &url, body)?, &url).await
    }

    async fn new_token(&self, credential: &str) -> Result<String> {
        let (id, secret) = credential.split_once(':').map_or((None, credential), |(id, secret)| (Some(id), secret));
        let pairs = [
            ("grant_type", Some("client_credentials")),
            ("client_id", id),
            ("client_secret", Some(secret)),
            ("scope", self.connection.get("scope").or(Some("catalog"))),
            ("audience", self.connection.get("audience")),
            ("resource", self.connection.get("resource")),
        ];
        let given = pairs.into_iter().filter_map(|(name, value)| Some((name, value?)));
        let form = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
        let request = self.request(Method::POST, &self.token_url, "application/x-www-form-urlencoded", form)?;
        let body = self.execute(request, &self.token_url).await?.success("give a token for the `credential`")?;
        let token = body["access_token"].as_str().map(str::to_owned);
        token.ok_or_else(|| Error::failed("The Iceberg catalog's OAuth server gave no token."))
    }

    fn request(&self, method: Method, url: &Url, content_type: &'static str, body: String) -> Result<HttpRequest> {
        let mut request = HttpRequest::new(body.into());
        *request.method_mut() = method;
        *request.uri_mut() = url.as_str().parse().map_err(Error::invalid)?;
        request.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        for (name, value) in self.connection.headers() {
            let name =
                HeaderName::try_from(name).map_err(|_| Error::invalid(format!("`{name}` is no header's name.")))?;
            request.headers_mut().insert(name, header_value(value)?);
        }
        Ok(request)
    }

    fn authorized(&self, method: Method, url: &Url, body: Option<&Value>) -> Result<HttpRequest> {
        let mut request =
            self.request(method, url, "application/json", body.map(Value::to_string).unwrap_or_default())?;
        if let Some(token) = self.token.lock().as_ref() {
            // A signature takes the usual header.
            let name =
                if self.signer.is_some() { HeaderName::from_static("original-authorization") } else { AUTHORIZATION };
            request.headers_mut().insert(name, header_value(&format!("Bearer {token}"))?);
        }
        if let Some(Signer { keys, service, region }) = &self.signer {
            AwsAuthorizer::new(keys, service, region).authorize(&mut request, None);
        }
        Ok(request)
    }

    async fn execute(&self, request: HttpRequest, url: &Url) -> Result<Reply> {
        let exchange = async {
            let response = self.http.execute(request).await?;
            let status = response.status();
            response.into_body().bytes().await.map(|body| (status, body))
        };
        let (status, body) = exchange.await.map_err(|error| {
            let causes = std::iter::successors(Some::<&dyn std::error::Error>(&error), |cause| cause.source());
            let (server, cause) = (url.origin().ascii_serialization(), causes.last().unwrap_or(&error));
            Error::failed(format!("The Iceberg catalog at {server} did not answer: {cause}."))
        })?;
        Ok(Reply { status, body: serde_json::from_slice(&body).unwrap_or_default() })
    }
}

fn header_value(text: &str) -> Result<HeaderValue> {
    let value = HeaderValue::from_str(text).ok().filter(|_| text.is_ascii());
    value.ok_or_else(|| Error::invalid("An Iceberg catalog's tokens, keys and headers must be printable ASCII."))
}

impl Signer {
    fn new(connection: &Connection, settings: &Settings) -> Result<Self> {
        let own = |name: &str| {
            let found = connection.get(&format!("rest.{name}")).or(connection.get(&format!("client.{name}")));
            found.map(str::to_owned)
        };
        // A job chooses where its requests go, so a server lends its keys only where a job's code could read them.
        let is_lent = own("access-key-id").is_none() && confinement::check_code_allowed().is_ok();
        let key = |name: &str| if is_lent { store_value(&format!("s3.{name}"), settings) } else { own(name) };
        let Some((key_id, secret_key)) = key("access-key-id").zip(key("secret-access-key")) else {
            return Err(Error::invalid(
                "There are no keys to sign with. Give the catalog `rest.access-key-id` and `rest.secret-access-key`.",
            ));
        };
        let region = own("signing-region").or(own("region")).or(store_value("s3.region", settings));
        let signer = Self {
            keys: AwsCredential { key_id, secret_key, token: key("session-token") },
            service: own("signing-name").unwrap_or_else(|| "execute-api".to_owned()),
            region: region.unwrap_or_else(|| "us-east-1".to_owned()),
        };
        for text in [&signer.keys.key_id, &signer.service, &signer.region].into_iter().chain(&signer.keys.token) {
            header_value(text)?;
        }
        Ok(signer)
    }
}
