//! A server's sessions, from a client's first request until it leaves or is silent for too long.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use tokio_util::task::TaskTracker;
use tonic::Status;

use crate::config::{DETACHED_TIMEOUT, SESSION_TIMEOUT};
use crate::session::{ClientSession, State};
use crate::status::bad_handle;

const MOST_SESSIONS: usize = 1000;

pub struct Sessions {
    /// What each session starts as.
    initial: State,
    open: Mutex<HashMap<String, Arc<ClientSession>>>,
    tasks: TaskTracker,
}

impl Sessions {
    pub fn new(initial: State) -> Self {
        Self { initial, open: Mutex::default(), tasks: TaskTracker::new() }
    }

    pub fn find(&self, id: &str) -> Option<Arc<ClientSession>> {
        self.open.lock().get(id).cloned().inspect(|session| *session.last_used.lock() = Instant::now())
    }

    /// Makes the session, unless the client says that it has had one: `seen` is that one's id on the server.
    pub fn enter(&self, id: &str, seen: Option<&str>) -> Result<Arc<ClientSession>, Status> {
        self.initial.host.admit()?;
        match (self.find(id), seen.filter(|seen| !seen.is_empty())) {
            (Some(session), seen) if seen.is_none_or(|seen| seen == session.server_id) => Ok(session),
            (None, None) => self.add(id, self.initial.clone()),
            _ => Err(bad_handle(
                "SESSION_CHANGED",
                "The session is gone: it was stopped, it expired, or the scheduler was replaced. Make a new one.",
            )),
        }
    }

    pub fn add(&self, id: &str, state: State) -> Result<Arc<ClientSession>, Status> {
        if uuid::Uuid::try_parse(id).is_err() {
            return Err(bad_handle("FORMAT", "A session's id must be a UUID."));
        }
        let mut open = self.open.lock();
        if open.len() >= MOST_SESSIONS && !open.contains_key(id) {
            let message = format!("The server has {MOST_SESSIONS} sessions, which is its limit. Stop some.");
            return Err(Status::resource_exhausted(message));
        }
        let make = || Arc::new(ClientSession::new(id.to_owned(), state, self.tasks.clone()));
        Ok(Arc::clone(open.entry(id.to_owned()).or_insert_with(make)))
    }

    pub fn remove(&self, id: &str) -> Option<Arc<ClientSession>> {
        let removed = self.open.lock().remove(id);
        removed.inspect(|session| session.cancel.cancel())
    }

    /// Ends the operations and the sessions whose clients have gone.
    pub fn sweep(&self) {
        let sessions: Vec<_> = self.open.lock().values().cloned().collect();
        for session in sessions {
            // A session that is being translated is in use.
            let Some(state) = session.state.try_lock() else { continue };
            let (patience, lifetime) = (state.duration(DETACHED_TIMEOUT), state.duration(SESSION_TIMEOUT));
            drop(state);
            for operation in session.operations.lock().values() {
                operation.abandon_after(patience);
                if operation.is_read() {
                    *session.last_used.lock() = Instant::now();
                }
            }
            if session.last_used.lock().elapsed() >= lifetime {
                self.remove(&session.id);
            }
        }
    }

    pub async fn close(&self) {
        let sessions = std::mem::take(&mut *self.open.lock());
        sessions.into_values().for_each(|session| session.cancel.cancel());
        self.tasks.close();
        self.tasks.wait().await;
    }
}
