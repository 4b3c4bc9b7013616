//! Keeps a server's jobs inside its roots, and away from its secrets.

use std::path::PathBuf;

use clap::Args;
use headrace_plan::settings::GCS_KEY_FILE;
use headrace_plan::{Error, Result, Settings, secrets};
use headrace_postgres::roots as databases;
use headrace_proto::Token;
use headrace_storage::Location;
use headrace_storage::confinement::Confinement;

use crate::access::{AccessArgs, NodeArgs};
use crate::args::ConfArgs;

/// The process's environment and memory, and what Kubernetes mounts for its service account.
const SYSTEM_FOLDERS: [&str; 2] = ["/proc", "/var/run/secrets"];
const IN_HOME: [&str; 3] = [".aws", ".azure", ".config/gcloud"];
/// Each names a file with a cloud's credentials.
const FILE_VARIABLES: [&str; 6] = [
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AZURE_FEDERATED_TOKEN_FILE",
    "GOOGLE_APPLICATION_CREDENTIALS",
    "GOOGLE_SERVICE_ACCOUNT",
    "GOOGLE_SERVICE_ACCOUNT_PATH",
];
const OUR_VARIABLES: [&str; 4] = ["AWS_", "AZURE_", "GOOGLE_", "HEADRACE_"];

#[derive(Args)]
pub struct RootArgs {
    /// Confine jobs to this folder, bucket or postgresql://HOST:PORT[/DATABASE], and to the others named so. A local one must be shared by all nodes
    #[arg(long, value_name = "PATH_OR_URL")]
    allow_root: Vec<String>,
    /// Run Python UDFs in spite of --allow-root, which cannot confine them
    #[arg(long)]
    allow_udfs: bool,
}

/// What a server was started with.
pub struct Server<'a> {
    pub node: &'a NodeArgs,
    pub access: &'a AccessArgs,
    pub conf: &'a ConfArgs,
    pub settings: &'a Settings,
    /// Any other files and folders of its own.
    pub private: Vec<PathBuf>,
}

impl RootArgs {
    pub fn enforce(&self, Server { node, access, conf, settings, mut private }: Server<'_>) -> Result<()> {
        secrets::remember_pairs(settings.iter());
        secrets::remember_pairs(std::env::vars_os().filter_map(|(name, value)| {
            let name = name.into_string().ok().filter(|name| !FILE_VARIABLES.contains(&name.as_str()))?;
            OUR_VARIABLES.iter().any(|prefix| name.starts_with(prefix)).then_some((name, value.into_string().ok()?))
        }));

        private.extend([&access.token_file, &access.tls_dir, &conf.properties_file].into_iter().flatten().cloned());
        private.extend(Token::default_file());
        private.extend(SYSTEM_FOLDERS.map(PathBuf::from));
        private.extend(std::env::home_dir().into_iter().flat_map(|home| IN_HOME.map(|name| home.join(name))));
        private.extend(FILE_VARIABLES.into_iter().filter_map(std::env::var_os).map(PathBuf::from));
        private.extend(settings.text(&GCS_KEY_FILE).map(PathBuf::from));
        private.retain(|path| !path.as_os_str().is_empty());

        let here = std::env::current_dir().unwrap_or_default();
        let (databases, places): (Vec<_>, Vec<_>) = self.allow_root.iter().partition(|root| databases::is_url(root));
        if !places.is_empty() {
            databases::enforce(&databases).map_err(|error| error.at("--allow-root"))?;
        } else if !databases.is_empty() {
            return Err(Error::invalid("--allow-root names only databases. Name the folders or buckets for jobs too."));
        }
        let roots = places.iter().map(|root| Location::parse(root, &here));
        let roots = roots.collect::<Result<_>>().map_err(|error: Error| error.at("--allow-root"))?;
        Confinement { roots, spans_hosts: !node.bind.is_loopback(), private, allows_code: self.allow_udfs }.enforce()
    }
}
