//! The HTTP port: probes and metrics for anyone, and the API and its page for those who have the token.
//!
//! The token is taken only from the `Authorization` header. A browser adds that to no request unasked, and lets no
//! other site add it, so a cross-site request can do nothing.

mod api;
mod page;
mod relay;
mod submission;

use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state, map_response};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use headrace_proto::Credentials;
pub use relay::RelayService;
use serde_json::json;
use tonic::{Code, Status};

use crate::jobs::{Driver, Registry};
use crate::metrics;

const SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

pub struct Site {
    pub registry: Arc<Registry>,
    pub driver: Arc<Driver>,
    pub credentials: Credentials,
}

type Shared = State<Arc<Site>>;

pub fn router(site: &Arc<Site>) -> Router {
    let to_leader = from_fn_with_state(Arc::clone(site), relay::to_leader);
    Router::new()
        .route("/", get(page::index))
        .route("/assets/{name}", get(page::asset))
        .route("/healthz", get(health))
        .route("/readyz", get(health))
        .route("/metrics", get(metrics))
        .merge(api::scaling().layer(to_leader.clone()))
        .merge(api::routes().layer(to_leader).layer(from_fn_with_state(Arc::clone(site), require_token)))
        .fallback(async || Refusal(StatusCode::NOT_FOUND, "There is nothing at this address.".to_owned()))
        .layer(map_response(add_safety_headers))
        .with_state(Arc::clone(site))
}

impl Site {
    fn admits(&self, headers: &HeaderMap) -> bool {
        let given = headers.get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        given.is_some_and(|(scheme, secret)| {
            scheme.eq_ignore_ascii_case("Bearer") && self.credentials.token().matches(secret)
        })
    }

    fn wanted_cores(&self) -> usize {
        self.driver.cluster.load().wanted_cores(self.registry.running_count())
    }
}

async fn health(State(site): Shared) -> impl IntoResponse {
    if site.driver.cluster.is_healthy() {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::INTERNAL_SERVER_ERROR, "the dispatcher has stopped\n")
    }
}

async fn metrics(State(site): Shared) -> Result<impl IntoResponse, Refusal> {
    let text = metrics::render(&site.driver.cluster, site.registry.running_count(), site.registry.term().is_ok());
    Ok(([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text.map_err(|error| Status::internal(error.to_string()))?))
}

async fn require_token(State(site): Shared, request: Request, next: Next) -> Result<Response, Refusal> {
    if !site.admits(request.headers()) {
        return Err(
            Status::unauthenticated("Give the cluster's token in the header `Authorization: Bearer TOKEN`.").into()
        );
    }
    Ok(next.run(request).await)
}

async fn add_safety_headers(mut response: Response) -> Response {
    let challenge = (response.status() == StatusCode::UNAUTHORIZED).then_some((header::WWW_AUTHENTICATE, "Bearer"));
    let always = [
        (header::CONTENT_SECURITY_POLICY, SECURITY_POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(always.into_iter().chain(challenge).map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// Sent as `{"error": ...}`.
struct Refusal(StatusCode, String);

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        let code = match status.code() {
            Code::InvalidArgument | Code::OutOfRange => StatusCode::BAD_REQUEST,
            Code::Unauthenticated => StatusCode::UNAUTHORIZED,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::FailedPrecondition | Code::AlreadyExists => StatusCode::CONFLICT,
            Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
            Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(code, status.message().to_owned())
    }
}

impl From<headrace_plan::Error> for Refusal {
    fn from(error: headrace_plan::Error) -> Self {
        Self(StatusCode::BAD_REQUEST, error.to_string())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.0, Json(json!({ "error": headrace_plan::secrets::redact(&self.1) }))).into_response()
    }
}
