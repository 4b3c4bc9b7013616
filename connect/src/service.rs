//! The gRPC service.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use headrace_plan::{Error, Result, Settings};
use headrace_proto::transport::MAX_MESSAGE_BYTES;
use headrace_proto::{Credentials, Guard, Listener};
use tonic::service::interceptor::InterceptedService;
use tonic::{Request, Response, Status, Streaming};

use self::generated::spark_connect_service_server::{SparkConnectService, SparkConnectServiceServer};
use crate::artifacts::Upload;
use crate::operation::{Operation, Responses};
use crate::run::Run;
use crate::session::State;
use crate::sessions::Sessions;
use crate::status::{bad_handle, exception};
use crate::wire::execute_plan_request::request_option::RequestOption;
use crate::wire::get_status_response::operation_status::OperationState;
use crate::wire::interrupt_request::Interrupt;
use crate::wire::release_execute_request::Release;
use crate::{Host, wire};

mod generated {
    include!(concat!(env!("OUT_DIR"), "/spark.connect.SparkConnectService.rs"));
}

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// Python may leave a ping unanswered for seconds while it has no call in progress.
const PING_INTERVAL: Duration = Duration::from_secs(30);

type Reply<T> = Result<Response<T>, Status>;

#[derive(Clone)]
pub struct Server(Arc<Sessions>);

impl Server {
    /// `settings` and `working_dir` are what each session starts with.
    pub fn new(host: Arc<dyn Host>, settings: Settings, working_dir: PathBuf) -> Self {
        let planners = host.planners().clone();
        let sessions = Arc::new(Sessions::new(State::new(host, settings, working_dir)));
        let watched = Arc::downgrade(&sessions);
        planners.spawn(async move {
            while watched.upgrade().map(|sessions| sessions.sweep()).is_some() {
                tokio::time::sleep(SWEEP_INTERVAL).await;
            }
        });
        Self(sessions)
    }

    /// Must be served by [`Threads`](headrace_engine::Threads), since decoding a plan recurses.
    pub fn service(self, credentials: &Credentials) -> InterceptedService<SparkConnectServiceServer<Self>, Guard> {
        let service = SparkConnectServiceServer::new(self).max_decoding_message_size(MAX_MESSAGE_BYTES);
        InterceptedService::new(service, credentials.client_guard())
    }

    pub async fn serve(self, listener: Listener, credentials: Credentials) -> Result<()> {
        let mut server = tonic::transport::Server::builder().http2_keepalive_interval(Some(PING_INTERVAL));
        let router = server.add_service(self.service(&credentials));
        router.serve_with_incoming(listener.incoming()).await.map_err(Error::failed)
    }

    /// Ends every session, and waits for its work to clear up.
    pub async fn close(&self) {
        self.0.close().await;
    }
}

/// The session that a request names.
macro_rules! enter {
    ($server:ident, $request:ident) => {
        $server.0.enter(&$request.session_id, $request.client_observed_server_side_session_id.as_deref())?
    };
}

/// A response with the session's ids.
macro_rules! reply {
    ($session:ident, $name:ident { $($fields:tt)* }) => {
        wire::$name { session_id: $session.id.clone(), server_side_session_id: $session.server_id.clone(), $($fields)* }
    };
}

#[async_trait]
impl SparkConnectService for Server {
    type ExecutePlanStream = Responses;
    type ReattachExecuteStream = Responses;

    async fn execute_plan(&self, request: Request<wire::ExecutePlanRequest>) -> Reply<Responses> {
        let request = request.into_inner();
        let session = enter!(self, request);
        let id = request.operation_id.unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        let mut options = request.request_options.iter().filter_map(|option| option.request_option.as_ref());
        let is_reattachable =
            options.any(|option| matches!(option, RequestOption::ReattachOptions(own) if own.reattachable));
        let blank = reply!(session, ExecutePlanResponse { operation_id: id.clone(), ..Default::default() });
        let operation = Arc::new(Operation::new(blank, request.tags, is_reattachable, session.cancel.child_token()));
        // A request that is sent twice runs once.
        let known = Arc::clone(session.operations.lock().entry(id.clone()).or_insert_with(|| Arc::clone(&operation)));
        let responses = Arc::clone(&known).read(None);
        if Arc::ptr_eq(&known, &operation) {
            let plan = request.plan.unwrap_or_default();
            let work =
                Run::spawn(
                    &session,
                    operation.cancel.clone(),
                    false,
                    |run| async move { run.execute(plan, &known).await },
                );
            tokio::spawn(async move {
                operation.end(work.await);
                if !is_reattachable {
                    session.operations.lock().remove(&id);
                }
            });
        }
        Ok(Response::new(responses))
    }

    async fn reattach_execute(&self, request: Request<wire::ReattachExecuteRequest>) -> Reply<Responses> {
        let request = request.into_inner();
        let session = enter!(self, request);
        let operation = session.operations.lock().get(&request.operation_id).cloned();
        let operation =
            operation.ok_or_else(|| bad_handle("OPERATION_NOT_FOUND", "The server has no such operation."))?;
        Ok(Response::new(operation.read(request.last_response_id.as_deref())))
    }

    async fn release_execute(
        &self,
        request: Request<wire::ReleaseExecuteRequest>,
    ) -> Reply<wire::ReleaseExecuteResponse> {
        let wire::ReleaseExecuteRequest { session_id, operation_id, release, .. } = request.into_inner();
        let Some(session) = self.0.find(&session_id) else {
            return Ok(Response::new(wire::ReleaseExecuteResponse { session_id, ..Default::default() }));
        };
        let operation = session.operations.lock().get(&operation_id).cloned();
        match (operation, release) {
            (Some(operation), Some(Release::ReleaseUntil(until))) => operation.release(&until.response_id),
            (Some(operation), _) => {
                operation.cancel.cancel();
                session.operations.lock().remove(&operation_id);
            }
            (None, _) => {}
        }
        Ok(Response::new(reply!(session, ReleaseExecuteResponse { operation_id: Some(operation_id) })))
    }

    async fn interrupt(&self, request: Request<wire::InterruptRequest>) -> Reply<wire::InterruptResponse> {
        let request = request.into_inner();
        let session = enter!(self, request);
        let mut interrupted_ids = Vec::new();
        for (id, operation) in session.operations.lock().iter() {
            let is_meant = match &request.interrupt {
                Some(Interrupt::OperationTag(tag)) => operation.tags.contains(tag),
                Some(Interrupt::OperationId(meant)) => meant == id,
                None => true,
            };
            if is_meant && operation.success().is_none() && !operation.cancel.is_cancelled() {
                operation.cancel.cancel();
                interrupted_ids.push(id.clone());
            }
        }
        Ok(Response::new(reply!(session, InterruptResponse { interrupted_ids })))
    }

    async fn get_status(&self, request: Request<wire::GetStatusRequest>) -> Reply<wire::GetStatusResponse> {
        let request = request.into_inner();
        let session = enter!(self, request);
        let operations = session.operations.lock();
        let ids = request.operation_status.map(|asked| asked.operation_ids);
        let ids = ids.map(|ids| if ids.is_empty() { operations.keys().cloned().collect() } else { ids });
        let status = |operation_id: String| {
            let state = match operations.get(&operation_id).map(|own| (own.success(), own.cancel.is_cancelled())) {
                None => OperationState::Unknown,
                Some((Some(true), _)) => OperationState::Succeeded,
                Some((Some(false), true)) => OperationState::Cancelled,
                Some((Some(false), false)) => OperationState::Failed,
                Some((None, true)) => OperationState::Terminating,
                Some((None, false)) => OperationState::Running,
            };
            wire::get_status_response::OperationStatus { operation_id, state: state.into(), extensions: Vec::new() }
        };
        let operation_statuses = ids.into_iter().flatten().map(status).collect();
        Ok(Response::new(reply!(session, GetStatusResponse { operation_statuses, extensions: Vec::new() })))
    }

    async fn analyze_plan(&self, request: Request<wire::AnalyzePlanRequest>) -> Reply<wire::AnalyzePlanResponse> {
        let request = request.into_inner();
        let session = enter!(self, request);
        let question = request.analyze.ok_or_else(|| Status::unimplemented("Headrace does not know this analysis."))?;
        let cancel = session.cancel.child_token();
        let _stops_if_the_client_leaves = cancel.clone().drop_guard();
        let answer = Run::spawn(&session, cancel, true, |run| async move { run.analyze(question).await }).await?;
        Ok(Response::new(reply!(session, AnalyzePlanResponse { result: Some(answer) })))
    }

    async fn config(&self, request: Request<wire::ConfigRequest>) -> Reply<wire::ConfigResponse> {
        let request = request.into_inner();
        let session = enter!(self, request);
        let operation = request.operation.and_then(|operation| operation.op_type);
        let pairs = operation.map_or(Ok(Vec::new()), |operation| session.state.lock().configure(operation));
        let pairs = pairs.map_err(|error| session.failure(error))?;
        Ok(Response::new(reply!(session, ConfigResponse { pairs, warnings: Vec::new() })))
    }

    async fn add_artifacts(
        &self,
        request: Request<Streaming<wire::AddArtifactsRequest>>,
    ) -> Reply<wire::AddArtifactsResponse> {
        let (mut requests, mut upload) = (request.into_inner(), Upload::default());
        let mut response = wire::AddArtifactsResponse::default();
        while let Some(request) = requests.message().await? {
            let session = enter!(self, request);
            let received = request.payload.map_or(Ok(()), |payload| upload.receive(payload, &mut session.state.lock()));
            received.map_err(|error| session.failure(error))?;
            response = reply!(session, AddArtifactsResponse { artifacts: Vec::new() });
        }
        Ok(Response::new(wire::AddArtifactsResponse { artifacts: upload.summaries, ..response }))
    }

    async fn artifact_status(
        &self,
        request: Request<wire::ArtifactStatusesRequest>,
    ) -> Reply<wire::ArtifactStatusesResponse> {
        let request = request.into_inner();
        let session = enter!(self, request);
        let state = session.state.lock();
        let status = |name: String| {
            let exists = state.artifacts.contains_key(&name);
            (name, wire::artifact_statuses_response::ArtifactStatus { exists })
        };
        let statuses = request.names.into_iter().map(status).collect();
        Ok(Response::new(reply!(session, ArtifactStatusesResponse { statuses })))
    }

    async fn fetch_error_details(
        &self,
        request: Request<wire::FetchErrorDetailsRequest>,
    ) -> Reply<wire::FetchErrorDetailsResponse> {
        let request = request.into_inner();
        let session = enter!(self, request);
        let error = session.long_error(&request.error_id).map(|error| wire::fetch_error_details_response::Error {
            error_type_hierarchy: vec![exception(&error).to_owned()],
            message: error.to_string(),
            ..Default::default()
        });
        let (root_error_idx, errors) = (error.as_ref().map(|_| 0), error.into_iter().collect());
        Ok(Response::new(reply!(session, FetchErrorDetailsResponse { root_error_idx, errors })))
    }

    async fn clone_session(&self, request: Request<wire::CloneSessionRequest>) -> Reply<wire::CloneSessionResponse> {
        let request = request.into_inner();
        let session = enter!(self, request);
        let new_session_id = request.new_session_id.unwrap_or_else(|| uuid::Uuid::new_v4().to_string());
        if self.0.find(&new_session_id).is_some() {
            return Err(bad_handle("SESSION_ALREADY_EXISTS", "A session has this id already."));
        }
        let state = session.state.lock().clone();
        let new_server_side_session_id = self.0.add(&new_session_id, state)?.server_id.clone();
        Ok(Response::new(reply!(session, CloneSessionResponse { new_session_id, new_server_side_session_id })))
    }

    async fn release_session(
        &self,
        request: Request<wire::ReleaseSessionRequest>,
    ) -> Reply<wire::ReleaseSessionResponse> {
        let session_id = request.into_inner().session_id;
        let server_id = self.0.remove(&session_id).map(|session| session.server_id.clone());
        Ok(Response::new(wire::ReleaseSessionResponse {
            session_id,
            server_side_session_id: server_id.unwrap_or_default(),
        }))
    }
}
