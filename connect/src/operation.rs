//! One execution, and the responses that its client has yet to confirm.
//!
//! A client whose connection breaks attaches again, and goes on after the last response that it saw. So responses
//! are kept until it releases them, and the query waits while too many are kept.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::stream::BoxStream;
use headrace_plan::{Error, Result};
use prost::Message;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::status::bad_handle;
use crate::wire::ExecutePlanResponse;
use crate::wire::execute_plan_response::{ResponseType, ResultComplete};

const MOST_KEPT_BYTES: usize = 16 << 20;

pub type Responses = BoxStream<'static, Result<ExecutePlanResponse, Status>>;

pub struct Operation {
    pub tags: Vec<String>,
    pub cancel: CancellationToken,
    /// The ids that every response carries.
    blank: ExecutePlanResponse,
    is_reattachable: bool,
    state: watch::Sender<State>,
}

#[derive(Default)]
struct State {
    /// A response's id is its number, and this is that of the first one kept.
    first: usize,
    kept: VecDeque<ExecutePlanResponse>,
    kept_bytes: usize,
    outcome: Option<Result<(), Status>>,
    /// Only the latest reader is served.
    latest_reader: usize,
    unread_since: Option<Instant>,
}

impl State {
    fn release_before(&mut self, number: usize) {
        while self.first < number
            && let Some(response) = self.kept.pop_front()
        {
            self.kept_bytes -= response.encoded_len();
            self.first += 1;
        }
    }
}

impl Operation {
    pub fn new(
        blank: ExecutePlanResponse,
        tags: Vec<String>,
        is_reattachable: bool,
        cancel: CancellationToken,
    ) -> Self {
        Self { tags, cancel, blank, is_reattachable, state: watch::Sender::default() }
    }

    pub async fn send(&self, response: ExecutePlanResponse) -> Result<()> {
        let mut state = self.state.subscribe();
        let room = async { drop(state.wait_for(|state| state.kept_bytes < MOST_KEPT_BYTES).await) };
        self.cancel.run_until_cancelled(room).await.ok_or_else(Error::cancelled)?;
        self.keep(response);
        Ok(())
    }

    pub async fn reply(&self, response: ResponseType) -> Result<()> {
        self.send(ExecutePlanResponse { response_type: Some(response), ..Default::default() }).await
    }

    fn keep(&self, ExecutePlanResponse { response_type, observed_metrics, schema, .. }: ExecutePlanResponse) {
        self.state.send_modify(|state| {
            let response_id = (state.first + state.kept.len()).to_string();
            let response =
                ExecutePlanResponse { response_id, response_type, observed_metrics, schema, ..self.blank.clone() };
            state.kept_bytes += response.encoded_len();
            state.kept.push_back(response);
        });
    }

    pub fn end(&self, outcome: Result<(), Status>) {
        if outcome.is_ok() && self.is_reattachable {
            let complete = ResponseType::ResultComplete(ResultComplete {});
            self.keep(ExecutePlanResponse { response_type: Some(complete), ..Default::default() });
        }
        self.state.send_modify(|state| state.outcome = Some(outcome));
    }

    /// Whether it succeeded, once it has ended.
    pub fn success(&self) -> Option<bool> {
        self.state.borrow().outcome.as_ref().map(Result::is_ok)
    }

    /// The client has this response, and all before it.
    pub fn release(&self, response_id: &str) {
        if let Ok(number) = response_id.parse::<usize>() {
            self.state.send_modify(|state| state.release_before(number.saturating_add(1)));
        }
    }

    pub fn is_read(&self) -> bool {
        self.state.borrow().unread_since.is_none()
    }

    /// Stops the work and frees its responses, if nobody has been reading for `patience`.
    pub fn abandon_after(&self, patience: Duration) {
        if self.state.borrow().unread_since.is_some_and(|since| since.elapsed() >= patience) {
            self.cancel.cancel();
            self.state.send_modify(|state| state.release_before(usize::MAX));
        }
    }

    /// The responses after `last_seen`.
    pub fn read(self: Arc<Self>, last_seen: Option<&str>) -> Responses {
        let next = last_seen.map_or(0, |id| id.parse::<usize>().map_or(0, |number| number.saturating_add(1)));
        let mut number = 0;
        self.state.send_modify(|state| {
            state.release_before(next);
            state.latest_reader += 1;
            state.unread_since = None;
            number = state.latest_reader;
        });
        let reader = Reader { operation: self, number, next };
        futures::stream::try_unfold(reader, Reader::advance).boxed()
    }
}

struct Reader {
    operation: Arc<Operation>,
    number: usize,
    next: usize,
}

impl Reader {
    async fn advance(mut self) -> Result<Option<(ExecutePlanResponse, Self)>, Status> {
        let mut changes = self.operation.state.subscribe();
        let has_news = |state: &State| {
            state.latest_reader != self.number || self.next != state.first + state.kept.len() || state.outcome.is_some()
        };
        let response = {
            let state = changes.wait_for(has_news).await.map_err(|_| Status::cancelled("The operation is gone."))?;
            if state.latest_reader != self.number {
                return Err(Status::aborted("Another call has attached to this operation."));
            }
            let Some(position) = self.next.checked_sub(state.first) else {
                return Err(bad_handle(
                    "OPERATION_ABANDONED",
                    "The client was away too long, so its query was stopped.",
                ));
            };
            match (state.kept.get(position), &state.outcome) {
                (Some(response), _) => response.clone(),
                (None, Some(Err(status))) => return Err(status.clone()),
                (None, _) => return Ok(None),
            }
        };
        self.next += 1;
        if !self.operation.is_reattachable {
            self.operation.state.send_modify(|state| state.release_before(self.next));
        }
        Ok(Some((response, self)))
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.operation.state.send_modify(|state| {
            if state.latest_reader == self.number {
                state.unread_since = Some(Instant::now());
            }
        });
        if !self.operation.is_reattachable {
            self.operation.cancel.cancel();
        }
    }
}
