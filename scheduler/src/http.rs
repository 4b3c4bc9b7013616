//! The health probes and metrics, which need no token and name no job.

use std::sync::Arc;

use axum::Router;
use axum::routing::get;

use crate::cluster::Cluster;
use crate::jobs::Registry;

pub fn router(cluster: Arc<Cluster>, registry: Arc<Registry>) -> Router {
    Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(async || "ok\n")).route(
        "/metrics",
        get(move || {
            std::future::ready(
                crate::metrics::render(&cluster, registry.running_count(), registry.term().is_ok())
                    .map(|text| ([("content-type", crate::metrics::CONTENT_TYPE)], text))
                    .map_err(|error| error.to_string()),
            )
        }),
    )
}
