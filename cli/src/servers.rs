//! `headrace scheduler` and `headrace executor`.

use std::time::Duration;

use headrace_engine::{Resources, Threads};
use headrace_executor::ExecutorOptions;
use headrace_plan::settings::{FEATURE_STORE_DIR, WAREHOUSE_DIR};
use headrace_plan::{Error, Result, Settings};
use headrace_proto::{DEFAULT_PORT, Listener, Master, Node, Token};
use headrace_scheduler::{Scheduler, SchedulerOptions};
use tracing::{info, warn};

use crate::allocator::keep_within;
use crate::args::{ExecutorArgs, SchedulerArgs};
use crate::conf;
use crate::confine::Server;
use crate::console::print;
use crate::launch::Interrupts;

pub fn scheduler(args: SchedulerArgs) -> Result<()> {
    let SchedulerArgs { node, roots, port, http_port, connect_port, keeping, access, conf, log } = args;
    log.start()?;
    let (limits, keeping) = (keeping.limits(), keeping.keeping()?);
    let mut settings = conf::gather(&conf, Vec::new())?;
    anchor_folders(&mut settings)?;
    roots.enforce(Server {
        node: &node,
        access: &access,
        conf: &conf,
        settings: &settings,
        private: keeping.folders(),
    })?;
    let node = node.node(&access, Token::find_or_create(access.token_file.as_deref())?)?;
    let resources = Resources::new(None, None, None).map(keep_within)?;
    // More than one, so that a job which is slow to plan does not hold up the others.
    let planners = Threads::new(resources.cores.max(4))?;
    Threads::new(resources.cores)?.block_on(async {
        let mut interrupts = Interrupts::listen()?;
        let connect = listen_for_spark(&node, port, connect_port).await?;
        let options = SchedulerOptions {
            node,
            port,
            http_port,
            connect,
            resources,
            settings,
            limits,
            planners: planners.clone(),
        };
        let scheduler = Scheduler::bind(options, keeping).await?;
        info!("The page, the API and the metrics are at {}.", scheduler.http_url);
        print(format!("Listening on headrace://{}\n", scheduler.address).as_bytes())?;
        scheduler.serve(interrupts.next()).await
    })
}

/// A scheduler on a port of its own may be one of several on the host, so it takes Spark's port only if told to.
async fn listen_for_spark(node: &Node, port: u16, chosen: Option<u16>) -> Result<Option<Listener>> {
    let Some(wanted) = chosen.or((port == DEFAULT_PORT).then_some(headrace_connect::DEFAULT_PORT)) else {
        return Ok(None);
    };
    match node.listen(wanted, "--connect-port").await {
        Err(error) if chosen.is_none() => {
            warn!("Spark Connect is served only on --port. {error}");
            Ok(None)
        }
        listener => listener.inspect(|listener| info!("Spark Connect is at sc://{}.", listener.address())).map(Some),
    }
}

pub fn executor(args: ExecutorArgs) -> Result<()> {
    let ExecutorArgs { master, node, roots, port, cores, memory, work_dir, http_port, drain_seconds, log, conf } = args;
    log.start()?;
    let Some(Master::Cluster(schedulers)) = master.master else {
        return Err(Error::invalid("An executor needs its scheduler's address: --master headrace://HOST:PORT."));
    };
    node.check_reachable_from(&schedulers)?;
    let resources = Resources::new(cores, memory, work_dir).map(keep_within)?;
    let settings = conf::gather(&conf, Vec::new())?;
    roots.enforce(Server {
        node: &node,
        access: &master.access,
        conf: &conf,
        settings: &settings,
        private: Vec::new(),
    })?;
    Threads::new(resources.cores.div_ceil(4))?.block_on(async {
        let (mut first, mut both) = (Interrupts::listen()?, Interrupts::listen()?);
        let work = async {
            let node = node.node(&master.access, Token::wait_for(master.access.token_file.as_deref()).await?)?;
            let drain_time = Duration::from_secs(drain_seconds.into());
            let options =
                ExecutorOptions { schedulers, node, flight_port: port, http_port, drain_time, resources, settings };
            headrace_executor::serve(options, first.next()).await
        };
        let interrupted_twice = async {
            both.next().await;
            both.next().await;
        };
        tokio::select! {
            ended = work => ended,
            () = interrupted_twice => Ok(()),
        }
    })
}

/// The cluster's folders must not move with each submitter's working folder.
fn anchor_folders(settings: &mut Settings) -> Result<()> {
    for name in [WAREHOUSE_DIR.name, FEATURE_STORE_DIR.name] {
        if let Some(folder) = settings.given(name).filter(|folder| !folder.contains(":/")) {
            let absolute = std::path::absolute(folder).map_err(|error| Error::invalid(error).at(name))?;
            settings.set(name, &absolute.to_string_lossy())?;
        }
    }
    Ok(())
}
