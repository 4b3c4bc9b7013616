//! `/api/v1`, as `docs/http-api.md` describes it.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::rejection::QueryRejection;
use axum::extract::{Path, Query, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use headrace_proto::jobs::{JobId, JobStatus};
use serde::Deserialize;
use serde_json::{Value, json};
use tonic::Status;

use super::{Refusal, Shared, Site, submission};
use crate::jobs::JobRecord;
use crate::trace::now;

const MOST_BODY_BYTES: usize = 32 << 20;
const LISTED_JOBS: usize = 100;
const LONGEST_WAIT: Duration = Duration::from_secs(300);
const STATES: [&str; 4] = ["running", "succeeded", "failed", "killed"];

type Reply = Result<Json<Value>, Refusal>;
type Options<T> = Result<Query<T>, QueryRejection>;

pub fn routes() -> Router<Arc<Site>> {
    Router::new()
        .route("/api/v1/jobs", get(list).post(submit))
        .route("/api/v1/jobs/{id}", get(status))
        .route("/api/v1/jobs/{id}/kill", post(kill))
        .route("/api/v1/jobs/{id}/logs", get(logs))
        .route("/api/v1/jobs/{id}/output", get(output))
        .route("/api/v1/jobs/{id}/detail", get(detail))
        .route("/api/v1/executors", get(executors))
}

/// For autoscalers that read JSON.
pub fn scaling() -> Router<Arc<Site>> {
    let wanted = async |State(site): Shared| Json(json!({ "wanted_cores": site.wanted_cores() }));
    Router::new().route("/metrics.json", get(wanted))
}

pub(super) async fn read_body(body: Body) -> Result<Bytes, Refusal> {
    let refusal = |_| {
        Refusal(StatusCode::PAYLOAD_TOO_LARGE, format!("A request may have at most {} MiB.", MOST_BODY_BYTES >> 20))
    };
    axum::body::to_bytes(body, MOST_BODY_BYTES).await.map_err(refusal)
}

impl From<QueryRejection> for Refusal {
    fn from(rejection: QueryRejection) -> Self {
        Self(rejection.status(), rejection.body_text())
    }
}

fn find(site: &Site, id: String) -> Result<Arc<JobRecord>, Status> {
    site.registry.find(&JobId(id))
}

async fn submit(State(site): Shared, body: Body) -> Result<impl IntoResponse, Refusal> {
    let submission = submission::parse(&read_body(body).await?)?;
    let (job, _) = site.registry.admit(&site.driver, submission, None).await?;
    Ok((StatusCode::ACCEPTED, [(header::LOCATION, format!("/api/v1/jobs/{}", job.id))], Json(job.status().to_json())))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Listing {
    state: Option<String>,
    limit: Option<usize>,
}

async fn list(State(site): Shared, options: Options<Listing>) -> Reply {
    let Query(Listing { state, limit }) = options?;
    if state.as_deref().is_some_and(|state| !STATES.contains(&state)) {
        return Err(Status::invalid_argument(format!("`state` must be one of {}.", STATES.join(", "))).into());
    }
    let mut jobs: Vec<JobStatus> = site.registry.all().iter().rev().map(|job| job.status()).collect();
    jobs.retain(|job| state.as_deref().is_none_or(|state| job.state() == state));
    let total = jobs.len();
    let brief = |job| JobStatus { stages: Vec::new(), ..job }.to_json();
    Ok(Json(
        json!({ "jobs": jobs.into_iter().take(limit.unwrap_or(LISTED_JOBS)).map(brief).collect::<Value>(), "total": total }),
    ))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Waiting {
    /// In seconds.
    wait: Option<f64>,
}

async fn status(State(site): Shared, Path(id): Path<String>, options: Options<Waiting>) -> Reply {
    let wait = Duration::try_from_secs_f64(options?.wait.unwrap_or(0.0)).ok().filter(|wait| *wait <= LONGEST_WAIT);
    let wait = wait.ok_or_else(|| {
        Status::invalid_argument(format!("`wait` must be from 0 to {} seconds.", LONGEST_WAIT.as_secs()))
    })?;
    let job = find(&site, id)?;
    // Either way, the answer is the job as it is now.
    let _ = tokio::time::timeout(wait, job.ended()).await;
    Ok(Json(job.status().to_json()))
}

async fn kill(State(site): Shared, Path(id): Path<String>) -> Reply {
    let job = find(&site, id)?;
    job.kill().await;
    // The job may have passed to the next leader first.
    site.registry.term()?;
    Ok(Json(job.status().to_json()))
}

async fn logs(State(site): Shared, Path(id): Path<String>) -> Reply {
    Ok(Json(json!({ "lines": find(&site, id)?.notes() })))
}

async fn output(State(site): Shared, Path(id): Path<String>) -> Result<impl IntoResponse, Refusal> {
    let job = find(&site, id)?;
    if job.status().outcome.is_none() {
        return Err(Status::failed_precondition("The job is still running.").into());
    }
    if !job.is_kept_whole() {
        return Err(Status::failed_precondition(
            "The job gave more than the scheduler keeps. Have it write to an `output`.",
        )
        .into());
    }
    Ok(([(header::CONTENT_TYPE, "text/plain; charset=utf-8")], job.output()))
}

async fn detail(State(site): Shared, Path(id): Path<String>) -> Reply {
    let job = find(&site, id)?;
    let (status, queries, cores) = (job.status().to_json(), job.trace.detail().queries, site.driver.cluster.cores());
    Ok(Json(json!({ "job": status, "log": job.notes(), "queries": queries, "cores": cores, "now": now() })))
}

async fn executors(State(site): Shared) -> Json<Value> {
    Json(json!({ "executors": site.driver.cluster.executors().await, "wanted_cores": site.wanted_cores() }))
}
