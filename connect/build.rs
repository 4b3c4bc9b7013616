//! Declares Spark Connect's service, since the crate of its messages has only a client.

use tonic_build::manual::{Builder, Method, MethodBuilder, Service};

fn method(name: &str, route: &str, request: &str, response: &str) -> MethodBuilder {
    Method::builder()
        .name(name)
        .route_name(route)
        .input_type(format!("crate::wire::{request}Request"))
        .output_type(format!("crate::wire::{response}Response"))
        .codec_path("crate::codec::Codec")
}

fn main() {
    let plain = |name, route| method(name, route, route, route);
    let methods = [
        plain("execute_plan", "ExecutePlan").server_streaming(),
        method("reattach_execute", "ReattachExecute", "ReattachExecute", "ExecutePlan").server_streaming(),
        plain("release_execute", "ReleaseExecute"),
        plain("interrupt", "Interrupt"),
        plain("get_status", "GetStatus"),
        plain("analyze_plan", "AnalyzePlan"),
        plain("config", "Config"),
        plain("add_artifacts", "AddArtifacts").client_streaming(),
        method("artifact_status", "ArtifactStatus", "ArtifactStatuses", "ArtifactStatuses"),
        plain("fetch_error_details", "FetchErrorDetails"),
        plain("clone_session", "CloneSession"),
        plain("release_session", "ReleaseSession"),
    ];
    let service = Service::builder().package("spark.connect").name("SparkConnectService");
    let service = methods.into_iter().fold(service, |service, method| service.method(method.build()));
    Builder::new().build_client(false).build_transport(false).compile(&[service.build()]);
    println!("cargo::rerun-if-changed=build.rs");
}
