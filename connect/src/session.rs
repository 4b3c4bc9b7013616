//! What lasts from one of a client's requests to the next.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use headrace_engine::Session;
use headrace_plan::dataframe::FrameId;
use headrace_plan::secrets::Secrets;
use headrace_plan::{Dialect, Error, ErrorKind, Settings};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tonic::Status;

use crate::Host;
use crate::cache::Cache;
use crate::operation::Operation;
use crate::status::{MOST_MESSAGE_BYTES, to_status};
use crate::uses::Query;

const KEPT_ERRORS: usize = 20;
/// Past this, the oldest read is forgotten, and lists its files again if it is used again.
const KEPT_READS: usize = 1000;

pub struct ClientSession {
    pub id: String,
    /// Tells a client that its session was lost, and another of the same id made.
    pub server_id: String,
    pub state: Mutex<State>,
    pub operations: Mutex<HashMap<String, Arc<Operation>>>,
    pub last_used: Mutex<Instant>,
    /// Stops all of its requests.
    pub cancel: CancellationToken,
    /// Its requests, and the deletion of its caches.
    pub tasks: TaskTracker,
    long_errors: Mutex<VecDeque<(String, Error)>>,
}

#[derive(Clone)]
pub struct State {
    pub host: Arc<dyn Host>,
    /// Each statement takes a snapshot.
    pub engine: Arc<Session>,
    /// The server's own settings.
    pub initial: Arc<Settings>,
    /// The settings that only the client or this crate reads.
    pub own_settings: BTreeMap<String, String>,
    pub working_dir: PathBuf,
    /// By the client's name for each, such as `pyfiles/helpers.py`.
    pub artifacts: BTreeMap<String, Bytes>,
    pub frames: BTreeMap<FrameId, Kept>,
    /// The results of `spark.sql` and `checkpoint`, by the id that the client was given.
    pub remote: HashMap<String, Query>,
    /// Beside each of the engine's temporary views.
    pub views: HashMap<String, View>,
    /// The tables that `cacheTable` was asked for, by their full names.
    pub cached_tables: HashSet<String>,
    pub reported_observations: HashSet<FrameId>,
    pub secrets: Secrets,
}

/// A DataFrame that is not translated again.
#[derive(Clone)]
pub struct Kept {
    /// Of its message. Two programs that share a session number their DataFrames alike.
    pub size: usize,
    pub query: Query,
    pub cache: Option<Arc<Cache>>,
}

#[derive(Clone)]
pub struct View {
    pub cache: Arc<Cache>,
    /// It was made in SQL, so the views that it names are looked up each time.
    pub follows_views: bool,
}

impl State {
    pub fn new(host: Arc<dyn Host>, settings: Settings, working_dir: PathBuf) -> Self {
        Self {
            host,
            secrets: Secrets::of_pairs(settings.iter()),
            initial: Arc::new(settings.clone()),
            engine: Arc::new(Session::new(settings, Dialect::Spark)),
            own_settings: BTreeMap::new(),
            working_dir,
            artifacts: BTreeMap::new(),
            frames: BTreeMap::new(),
            remote: HashMap::new(),
            views: HashMap::new(),
            cached_tables: HashSet::new(),
            reported_observations: HashSet::new(),
        }
    }

    pub fn keep(&mut self, id: FrameId, kept: Kept) {
        self.frames.insert(id, kept);
        let mut unwanted =
            self.frames.iter().filter(|(_, kept)| !kept.cache.as_ref().is_some_and(|own| own.is_wanted()));
        if let Some((&oldest, _)) = unwanted.nth_back(KEPT_READS) {
            self.frames.remove(&oldest);
        }
    }

    pub fn caches(&self) -> impl Iterator<Item = &Arc<Cache>> {
        let of_frames = self.frames.values().filter_map(|kept| kept.cache.as_ref());
        of_frames.chain(self.views.values().map(|view| &view.cache))
    }
}

impl ClientSession {
    pub fn new(id: String, state: State, tasks: TaskTracker) -> Self {
        Self {
            id,
            server_id: uuid::Uuid::new_v4().to_string(),
            state: Mutex::new(state),
            operations: Mutex::default(),
            last_used: Mutex::new(Instant::now()),
            cancel: CancellationToken::new(),
            tasks,
            long_errors: Mutex::default(),
        }
    }

    pub fn redacted(&self, error: Error) -> Error {
        self.state.lock().secrets.redact_error(error)
    }

    pub fn failure(&self, error: Error) -> Status {
        let error = match self.redacted(error) {
            error if error.kind == ErrorKind::Cancelled => error.with_class("OPERATION_CANCELED"),
            error => error,
        };
        if error.to_string().len() <= MOST_MESSAGE_BYTES {
            return to_status(&error, None);
        }
        let id = uuid::Uuid::new_v4().to_string();
        let status = to_status(&error, Some(&id));
        let mut errors = self.long_errors.lock();
        errors.push_front((id, error));
        errors.truncate(KEPT_ERRORS);
        status
    }

    pub fn long_error(&self, id: &str) -> Option<Error> {
        self.long_errors.lock().iter().find(|(own, _)| own == id).map(|(_, error)| error.clone())
    }
}
