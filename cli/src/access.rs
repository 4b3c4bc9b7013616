//! The options that say how a process is reached, and how it proves who it is.

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use clap::Args;
use headrace_plan::{Error, Result};
use headrace_proto::tls::Tls;
use headrace_proto::{Address, Credentials, Node, Token};

#[derive(Args, Clone, Default)]
pub struct AccessArgs {
    /// A file with the cluster's token [default: $HEADRACE_TOKEN, else the one that this user's scheduler makes]
    #[arg(long, value_name = "FILE", global = true)]
    pub token_file: Option<PathBuf>,
    /// Use TLS, with the ca.crt in this folder. A scheduler or executor also needs tls.crt and tls.key there
    #[arg(long, env = "HEADRACE_TLS_DIR", value_name = "DIR", global = true)]
    pub tls_dir: Option<PathBuf>,
}

#[derive(Args)]
pub struct NodeArgs {
    /// The address to listen on. Any but loopback needs --tls-dir
    #[arg(long, default_value = "127.0.0.1", value_name = "ADDR", value_parser = address)]
    pub bind: IpAddr,
    /// The name or address by which others reach this process [default: --bind, or for 0.0.0.0 the host's name]
    #[arg(long, value_name = "HOST", value_parser = host)]
    pub advertise: Option<String>,
}

impl AccessArgs {
    pub fn client(&self) -> Result<Credentials> {
        let tls = self.tls_dir.as_deref().map(Tls::client).transpose()?;
        Ok(Credentials::new(Token::find(self.token_file.as_deref())?, tls))
    }
}

impl NodeArgs {
    /// An executor on loopback could join a distant scheduler, but nobody there could fetch its output.
    pub fn check_reachable_from(&self, schedulers: &[Address]) -> Result<()> {
        match schedulers.iter().find(|scheduler| !scheduler.is_loopback()) {
            Some(distant) if self.bind.is_loopback() && self.advertise.is_none() => Err(Error::invalid(format!(
                "The scheduler at {distant} could not reach an executor that listens on loopback. \
                 Give --bind an address that the other nodes can reach, and --tls-dir."
            ))),
            _ => Ok(()),
        }
    }

    pub fn node(&self, access: &AccessArgs, token: Token) -> Result<Node> {
        let tls = access.tls_dir.as_deref().map(Tls::node).transpose()?;
        let advertise = match &self.advertise {
            None if self.bind.is_unspecified() => Some(machine_name()?),
            given => given.clone(),
        };
        Ok(Node { bind: self.bind, advertise, credentials: Credentials::new(token, tls) })
    }
}

fn machine_name() -> Result<String> {
    sysinfo::System::host_name().ok_or_else(|| Error::invalid("This machine has no name. Give --advertise HOST."))
}

fn address(text: &str) -> Result<IpAddr, &'static str> {
    if text == "localhost" {
        return Ok(Ipv4Addr::LOCALHOST.into());
    }
    text.parse()
        .map_err(|_| "expected an IP address, such as 0.0.0.0. A host's name goes in --advertise, a port in --port")
}

/// A DNS name, or an IP address without brackets.
pub fn host(text: &str) -> Result<String, &'static str> {
    let text = text.trim_matches(['[', ']']);
    let is_host = rustls::pki_types::ServerName::try_from(text).is_ok();
    if is_host { Ok(text.to_owned()) } else { Err("expected a host name or an IP address, without a port") }
}
