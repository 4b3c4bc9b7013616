//! A server for one program, whose queries run in this process.

use std::path::PathBuf;
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use headrace_engine::{Embedded, Engine, Resources, Runner, Threads};
use headrace_plan::{Result, Settings};
use headrace_proto::{Address, Credentials, Node, Token};
use tokio::runtime::Handle;

use crate::run::unheard_events;
use crate::{Host, Request, Server, Work};

/// Listens on a free port of the loopback interface, for whoever has `token`.
pub struct Local {
    pub address: Address,
    pub token: String,
    server: Server,
    _serving: SpawnedTask<Result<()>>,
    /// Queries keep their own threads busy, and must not keep an interrupt waiting.
    _connections: Threads,
}

impl Local {
    /// Queries run on the calling runtime, which must be one of [`Threads`].
    pub async fn start(resources: &Resources, settings: Settings, working_dir: PathBuf) -> Result<Self> {
        let token = Token::random_secret();
        let credentials = Credentials::plain(Token::new(&token)?);
        let server = Server::new(LocalHost::start(resources, &settings, Handle::current())?, settings, working_dir);
        let (connections, node) = (Threads::new(1)?, Node::loopback(credentials.clone()));
        let listening = connections.spawn(async move { node.listen(0, "Spark Connect").await });
        let listener = listening.await.map_err(headrace_plan::Error::internal)??;
        let address = listener.address();
        let serving = {
            let _on_its_own_thread = connections.enter();
            SpawnedTask::spawn(server.clone().serve(listener, credentials))
        };
        Ok(Self { address, token, server, _serving: serving, _connections: connections })
    }

    /// Cancels what still runs, and waits for it to clear up.
    pub async fn stop(self) {
        self.server.close().await;
    }
}

struct LocalHost {
    engine: Arc<Engine>,
    resources: Resources,
    planners: Handle,
}

impl LocalHost {
    fn start(resources: &Resources, settings: &Settings, planners: Handle) -> Result<Arc<dyn Host>> {
        Ok(Arc::new(Self {
            engine: Arc::new(Engine::new(resources, settings)?),
            resources: resources.clone(),
            planners,
        }))
    }
}

impl Host for LocalHost {
    fn engine(&self) -> &Engine {
        &self.engine
    }

    fn planners(&self) -> &Handle {
        &self.planners
    }

    fn work(&self, _: Request) -> Box<dyn Work> {
        Box::new(Embedded { engine: Arc::clone(&self.engine), cores: self.resources.cores, events: unheard_events() })
    }

    fn is_private(&self) -> bool {
        true
    }

    fn with_stores(&self, settings: &Settings, _: &str) -> Result<Arc<dyn Host>> {
        Self::start(&self.resources, settings, self.planners.clone())
    }
}

impl Work for Embedded {
    fn runner(&self) -> &dyn Runner {
        self
    }
}
