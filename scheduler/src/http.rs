//! The health probes and metrics, which need no token and name no job.

use std::sync::Arc;

use axum::Router;
use axum::routing::get;

use crate::cluster::Cluster;
use crate::jobs::Registry;

pub fn router(cluster: Arc<Cluster>, registry: Arc<Registry>) -> Router {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(async || "ok\n"))
        .route("/metrics", get(move || std::future::ready(metrics(&cluster, &registry))))
}

/// Prometheus's text format.
fn metrics(cluster: &Cluster, registry: &Registry) -> String {
    let gauges = [
        ("headrace_executors", "Executors in the cluster.", cluster.executor_count()),
        ("headrace_cores", "Cores of all executors.", cluster.cores()),
        ("headrace_running_jobs", "Jobs that have not ended.", registry.running_count()),
    ];
    gauges.map(|(name, help, value)| format!("# HELP {name} {help}\n# TYPE {name} gauge\n{name} {value}\n")).concat()
}
