//! Keeps a reply that breaks off from failing its job.
//!
//! `object_store` resumes an object's content, but gives up if the body of a listing or of an error breaks off.

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService, ReqwestConnector,
};

/// What marks a listing in S3's and Google's API, and in Azure's.
const LISTINGS: [&str; 2] = ["list-type=", "comp=list"];

#[derive(Debug)]
pub(crate) struct Connector;

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(WholeReplies(ReqwestConnector::default().connect(options)?)))
    }
}

#[derive(Debug)]
struct WholeReplies(HttpClient);

#[async_trait]
impl HttpService for WholeReplies {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let is_listing = request.uri().query().is_some_and(|query| LISTINGS.iter().any(|mark| query.contains(mark)));
        let reply = self.0.execute(request).await?;
        let is_success = reply.status().is_success();
        if is_success && !is_listing {
            return Ok(reply);
        }
        let (head, body) = reply.into_parts();
        let body = match body.bytes().await {
            // This kind is tried again.
            Err(error) if is_success => return Err(HttpError::new(HttpErrorKind::Interrupted, error)),
            // An error's status says enough.
            body => body.unwrap_or_default(),
        };
        Ok(HttpResponse::from_parts(head, body.into()))
    }
}
