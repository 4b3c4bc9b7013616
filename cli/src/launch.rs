//! Runs a job where `--master` says, and shows it until it ends or the user interrupts it.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use headrace_client::{Client, STARTING_TIME};
use headrace_engine::{Embedded, Engine, Events, Job, Resources, Threads};
use headrace_plan::job::Report;
use headrace_plan::settings::LOCAL_DIR;
use headrace_plan::{Error, ErrorKind, JobSpec, Result, Settings};
use headrace_proto::jobs::{JobId, Submission};
use headrace_proto::{Address, Master, Token};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::access::AccessArgs;
use crate::allocator::keep_within;
use crate::console::Console;

/// An optimiser cannot be interrupted, so the wait has an end. A commit is safe to leave at any point.
const CLEAR_UP_TIME: Duration = Duration::from_secs(10);

pub struct Launcher {
    runtime: Threads,
    place: Place,
}

enum Place {
    Here { engine: Arc<Engine>, cores: usize },
    Cluster(Box<Client>),
}

impl Launcher {
    pub fn new(master: Master, access: &AccessArgs, memory: Option<u64>, settings: &Settings) -> Result<Self> {
        match master {
            Master::Local { cores } => {
                let resources = resources(cores, memory, settings)?;
                let engine = Arc::new(Engine::new(&resources, settings)?);
                Ok(Self {
                    runtime: Threads::new(resources.cores)?,
                    place: Place::Here { engine, cores: resources.cores },
                })
            }
            Master::Cluster(schedulers) => {
                note_unused(memory);
                let (runtime, client) = connect(&schedulers, access)?;
                Ok(Self { runtime, place: Place::Cluster(Box::new(client)) })
            }
        }
    }

    pub fn run(&self, spec: JobSpec) -> Result<Report> {
        self.run_with(spec, &mut Console::new())
    }

    /// What the job would have printed.
    pub fn capture(&self, spec: JobSpec) -> Result<Vec<u8>> {
        let mut console = Console::new();
        console.captured = Some(Vec::new());
        self.run_with(spec, &mut console)?;
        Ok(console.captured.take().unwrap_or_default())
    }

    fn run_with(&self, spec: JobSpec, console: &mut Console) -> Result<Report> {
        self.runtime.block_on(async {
            let interrupts = Interrupts::listen()?;
            match &self.place {
                Place::Here { engine, cores } => run_here(spec, Arc::clone(engine), *cores, interrupts, console).await,
                Place::Cluster(client) => run_on_cluster(spec, Client::clone(client), interrupts, console).await,
            }
        })
    }

    /// Hands the job to the scheduler, and leaves it there.
    pub fn detach(&self, spec: JobSpec) -> Result<JobId> {
        let Place::Cluster(client) = &self.place else {
            return Err(Error::invalid("--deploy-mode cluster needs --master headrace://HOST:PORT."));
        };
        Ok(self.runtime.block_on(client.clone().submit(Submission { id: JobId::random(), spec }))?.id)
    }
}

pub fn resources(cores: Option<NonZeroUsize>, memory: Option<u64>, settings: &Settings) -> Result<Resources> {
    let work_dir = settings.text(&LOCAL_DIR).and_then(|folders| folders.split(',').next()).map(Into::into);
    Resources::new(cores, memory, work_dir).map(keep_within)
}

pub fn note_unused(memory: Option<u64>) {
    if memory.is_some() {
        eprintln!("--memory has no effect on a cluster, where each executor has its own.");
    }
}

pub fn connect(schedulers: &[Address], access: &AccessArgs) -> Result<(Threads, Client)> {
    // A user's first scheduler makes the token as it starts.
    let started = Instant::now();
    while access.token_file.is_none() && Token::find(None).is_err() && started.elapsed() < STARTING_TIME {
        std::thread::sleep(STARTING_TIME / 100);
    }
    let runtime = Threads::new(1)?;
    let client = runtime.block_on(Client::connect(schedulers, &access.client()?))?;
    Ok((runtime, client))
}

async fn run_here(
    spec: JobSpec,
    engine: Arc<Engine>,
    cores: usize,
    interrupts: Interrupts,
    console: &mut Console,
) -> Result<Report> {
    let (events, mut heard) = Events::channel();
    let cancel = CancellationToken::new();
    let token = cancel.clone();
    let job = tokio::spawn(async move {
        let runner = Embedded { engine: Arc::clone(&engine), cores, events: events.clone() };
        Job { spec: &spec, engine: &engine, runner: &runner, events: &events, cancel: &token }.run().await
    });
    let watch = async {
        let mut shown = Ok(());
        while shown.is_ok()
            && let Some(event) = heard.recv().await
        {
            shown = console.show(event);
        }
        heard.close();
        let outcome = job.await.map_err(Error::internal)?;
        shown.and(outcome)
    };
    interrupts.supervise(watch, async { cancel.cancel() }).await
}

async fn run_on_cluster(
    spec: JobSpec,
    mut client: Client,
    mut interrupts: Interrupts,
    console: &mut Console,
) -> Result<Report> {
    let id = JobId::random();
    let updates = tokio::select! {
        updates = client.run(Submission { id: id.clone(), spec }) => updates?,
        () = interrupts.next() => return Err(Error::cancelled()),
    };
    // If the call fails, so do the updates.
    let kill = async { drop(client.kill(id).await) };
    interrupts.supervise(updates.watch(|event| console.show(event)), kill).await
}

/// A job that somebody else has killed counts as failed, not as interrupted.
pub fn killed_by_another(error: Error) -> Error {
    if error.kind == ErrorKind::Cancelled { Error::failed("The job was killed.") } else { error }
}

/// Ctrl-C and SIGTERM.
pub struct Interrupts([Signal; 2]);

impl Interrupts {
    pub fn listen() -> Result<Self> {
        let listen = |kind| signal(kind).map_err(Error::failed);
        Ok(Self([listen(SignalKind::interrupt())?, listen(SignalKind::terminate())?]))
    }

    pub async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }

    /// The first interrupt calls `stop`, and waits for the job to clear up. The second does not wait.
    async fn supervise(mut self, job: impl Future<Output = Result<Report>>, stop: impl Future) -> Result<Report> {
        tokio::pin!(job);
        tokio::select! {
            outcome = &mut job => return outcome.map_err(killed_by_another),
            () = self.next() => {}
        }
        tokio::select! {
            (outcome, _) = async { tokio::join!(job, stop) } => outcome,
            () = tokio::time::sleep(CLEAR_UP_TIME) => Err(Error::cancelled()),
            () = self.next() => Err(Error::cancelled()),
        }
    }
}
