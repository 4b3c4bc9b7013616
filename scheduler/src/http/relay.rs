//! A standby passes API calls on to the leader, so that one address in front of all schedulers serves.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::{self, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use headrace_proto::jobs::Role;
use headrace_proto::relay::{HttpCall, HttpReply, Relay, RelayClient};
use headrace_proto::transport::{self, MAX_MESSAGE_BYTES, call_error};
use tonic::Status;
use tonic::codegen::Service;

use super::{Refusal, Shared, Site, api};

pub async fn to_leader(State(site): Shared, request: Request, next: Next) -> Result<Response, Refusal> {
    let Err(standing_by) = site.registry.term() else { return Ok(next.run(request).await) };
    let Role::Standby(Some(leader)) = site.registry.role() else { return Err(standing_by.into()) };
    let (head, body) = request.into_parts();
    let body = api::read_body(body).await?.into();
    let call = HttpCall { method: head.method.to_string(), target: head.uri.to_string(), body };

    let away = |cause: headrace_plan::Error| {
        Refusal(StatusCode::SERVICE_UNAVAILABLE, format!("The leader did not answer. {cause}"))
    };
    let connection = transport::connect(&leader.address, &site.credentials).await.map_err(away)?;
    let reply = RelayClient::new(connection).max_decoding_message_size(MAX_MESSAGE_BYTES).pass(call).await;
    let HttpReply { status, headers, body } = reply.map_err(|status| away(call_error(&status)))?.into_inner();
    let head =
        headers.into_iter().fold(Response::builder().status(status), |head, (name, value)| head.header(name, value));
    Ok(head.body(Body::from(body)).map_err(internal)?)
}

/// The leader's end. The standby has checked its caller's token, and shows a node's credentials itself.
pub struct RelayService {
    site: Arc<Site>,
    api: Router,
}

impl RelayService {
    pub fn new(site: &Arc<Site>) -> Self {
        Self { site: Arc::clone(site), api: api::routes().merge(api::scaling()).with_state(Arc::clone(site)) }
    }
}

#[tonic::async_trait]
impl Relay for RelayService {
    async fn pass(&self, call: tonic::Request<HttpCall>) -> Result<tonic::Response<HttpReply>, Status> {
        self.site.registry.term()?;
        let HttpCall { method, target, body } = call.into_inner();
        let request =
            http::Request::builder().method(method.as_str()).uri(target).body(Body::from(body)).map_err(internal)?;
        let Ok(response) = self.api.clone().call(request).await;
        let (head, body) = response.into_parts();
        let headers =
            head.headers.iter().filter_map(|(name, value)| Some((name.to_string(), value.to_str().ok()?.to_owned())));
        let headers = headers.collect();
        let body = axum::body::to_bytes(body, MAX_MESSAGE_BYTES).await.map_err(internal)?.into();
        Ok(tonic::Response::new(HttpReply { status: head.status.as_u16(), headers, body }))
    }
}

fn internal(error: impl std::fmt::Display) -> Status {
    Status::internal(error.to_string())
}
