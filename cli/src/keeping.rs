//! The scheduler's options for high availability and job history.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use headrace_plan::{Error, Result};
use headrace_scheduler::{EtcdOptions, JobLimits, Keeping};

const PASSWORD: &str = "HEADRACE_ETCD_PASSWORD";

#[derive(Args)]
#[command(next_help_heading = "High availability and history")]
pub struct KeepingArgs {
    /// The members of an etcd, in which schedulers elect a leader and keep jobs
    #[arg(long, value_name = "URL", value_delimiter = ',', num_args = 1)]
    etcd: Vec<String>,
    /// A folder with etcd's ca.crt, and with tls.crt and tls.key if etcd asks for a client's certificate
    #[arg(long, value_name = "DIR", requires = "etcd")]
    etcd_tls_dir: Option<PathBuf>,
    /// The user to sign in to etcd as, whose password is in $HEADRACE_ETCD_PASSWORD
    #[arg(long, value_name = "NAME", requires = "etcd")]
    etcd_user: Option<String>,
    /// What this cluster's keys in etcd begin with
    #[arg(long, value_name = "KEY", default_value = "/headrace", requires = "etcd")]
    etcd_prefix: String,
    /// How long after a leader falls silent a standby takes over
    #[arg(long, value_name = "SECONDS", default_value_t = 8, requires = "etcd")]
    #[arg(value_parser = clap::value_parser!(u64).range(2..=30))]
    etcd_lease_seconds: u64,
    /// Where a scheduler without etcd keeps jobs [default: ~/.local/state/headrace/scheduler-HOST-PORT]
    #[arg(long, value_name = "DIR", conflicts_with = "etcd")]
    state_dir: Option<PathBuf>,
    /// The most jobs that may wait or run at once
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    max_jobs: u16,
    /// How many ended jobs to remember
    #[arg(long, value_name = "N", default_value_t = 2000, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    history_jobs: u16,
}

impl KeepingArgs {
    pub fn limits(&self) -> JobLimits {
        JobLimits { running: self.max_jobs.into(), remembered: self.history_jobs.into() }
    }

    pub fn keeping(self) -> Result<Keeping> {
        if self.etcd.is_empty() {
            return Ok(self.state_dir.map_or(Keeping::Default, Keeping::Folder));
        }
        let with_password = |name| match std::env::var(PASSWORD) {
            Ok(password) => Ok((name, password)),
            Err(_) => Err(Error::invalid(format!("--etcd-user needs its password in {PASSWORD}."))),
        };
        Ok(Keeping::Etcd(EtcdOptions {
            urls: self.etcd,
            tls_dir: self.etcd_tls_dir,
            user: self.etcd_user.map(with_password).transpose()?,
            prefix: self.etcd_prefix,
            lease: Duration::from_secs(self.etcd_lease_seconds),
        }))
    }
}
