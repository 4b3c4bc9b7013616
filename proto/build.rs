//! Declares the gRPC services. Their messages are Rust types, so the build needs no `protoc`.

use tonic_build::manual::{Builder, Method, MethodBuilder, Service};

fn method(name: &str, route: &str, input: &str, output: &str) -> MethodBuilder {
    Method::builder().name(name).route_name(route).input_type(input).output_type(output).codec_path("crate::Codec")
}

fn main() {
    let jobs = Service::builder()
        .package("headrace")
        .name("Jobs")
        .method(method("run", "Run", "super::Submission", "super::Update").server_streaming().build())
        .method(method("rejoin", "Rejoin", "super::Submission", "super::Update").server_streaming().build())
        .method(method("confirm", "Confirm", "super::Receipt", "super::Receipt").build())
        .method(method("role", "Role", "super::WhoLeads", "super::Role").build())
        .method(method("submit", "Submit", "super::Submission", "super::JobStatus").build())
        .method(method("follow", "Follow", "super::JobId", "super::Update").server_streaming().build())
        .method(method("list", "List", "super::AllJobs", "super::JobList").build())
        .method(method("status", "Status", "super::JobId", "super::JobStatus").build())
        .method(method("logs", "Logs", "super::JobId", "super::JobLog").build())
        .method(method("kill", "Kill", "super::JobId", "super::JobStatus").build())
        .build();
    let work = method("work", "Work", "super::FromExecutor", "super::ToExecutor").client_streaming().server_streaming();
    let tasks = Service::builder().package("headrace").name("Tasks").method(work.build()).build();
    let pass = method("pass", "Pass", "super::HttpCall", "super::HttpReply");
    let relay = Service::builder().package("headrace").name("Relay").method(pass.build()).build();
    Builder::new().build_transport(false).compile(&[jobs, tasks, relay]);
    println!("cargo::rerun-if-changed=build.rs");
}
