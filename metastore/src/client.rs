//! Connections, and the errors of calls.

use std::time::Duration;

use headrace_plan::{Error, Result};
use hive_metastore as thrift;
use hive_metastore::{ThriftHiveMetastoreClient, ThriftHiveMetastoreClientBuilder};
use tokio::net::TcpStream;
use volo_thrift::codec::default::DefaultMakeCodec;
use volo_thrift::{ClientError, MaybeException};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Hive's own default.
const CALL_TIMEOUT: Duration = Duration::from_secs(600);

/// Each operation connects afresh, so a restarted or replaced server needs no recovery.
#[derive(Debug, Clone)]
pub struct Metastore {
    /// Each is `HOST:PORT`.
    addresses: Vec<String>,
}

impl Metastore {
    /// Reads `thrift://HOST:PORT`, or several with commas between them. Nothing connects yet.
    pub fn new(uris: &str) -> Result<Self> {
        let address = |uri: &str| {
            let address = uri.trim().strip_prefix("thrift://").map(|address| address.trim_end_matches('/'));
            let has_port =
                |address: &&str| address.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
            let refusal =
                || Error::invalid(format!("A metastore's address has the form thrift://HOST:PORT, not `{uri}`."));
            address.filter(has_port).map(str::to_owned).ok_or_else(refusal)
        };
        Ok(Self { addresses: uris.split(',').map(address).collect::<Result<_>>()? })
    }

    /// A client of the first server that answers.
    pub(crate) async fn connect(&self) -> Result<ThriftHiveMetastoreClient> {
        let mut causes = Vec::new();
        for address in &self.addresses {
            let probe = tokio::time::timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await;
            match probe.unwrap_or_else(|elapsed| Err(elapsed.into())).and_then(|stream| stream.peer_addr()) {
                Ok(reached) => {
                    let builder = ThriftHiveMetastoreClientBuilder::new("metastore").address(reached);
                    let builder = builder.connect_timeout(Some(CONNECT_TIMEOUT)).rpc_timeout(Some(CALL_TIMEOUT));
                    return Ok(builder.make_codec(DefaultMakeCodec::buffered()).build());
                }
                Err(error) => causes.push(format!("thrift://{address}: {error}")),
            }
        }
        Err(Error::failed(format!("The Hive Metastore cannot be reached at {}.", causes.join("; "))))
    }
}

pub(crate) type Reply<T, E> = std::result::Result<MaybeException<T, E>, ClientError>;

/// The value in a reply to a request to do `action`.
pub(crate) fn answer<T, E: Exception>(reply: Reply<T, E>, action: impl std::fmt::Display) -> Result<T> {
    match reply {
        Ok(MaybeException::Ok(value)) => Ok(value),
        Ok(MaybeException::Exception(exception)) => {
            Err(Error::failed(format!("The Hive Metastore refused to {action}: {}", exception.message())))
        }
        Err(ClientError::Application(cause)) => {
            Err(Error::failed(format!("The Hive Metastore failed to {action}: {cause}")))
        }
        Err(cause) => Err(Error::failed(format!(
            "The Hive Metastore did not answer a request to {action} ({cause}). Headrace supports neither SASL nor Kerberos."
        ))),
    }
}

pub(crate) trait Exception {
    fn message(&self) -> &str;
}

macro_rules! exceptions {
    ($($name:ident: $($variant:ident)+;)+) => {$(
        impl Exception for thrift::$name {
            fn message(&self) -> &str {
                match self { $(Self::$variant(cause) => cause.message.as_deref().unwrap_or("it gave no reason."),)+ }
            }
        }
    )+};
}

exceptions! {
    ThriftHiveMetastoreGetAllDatabasesException: O1;
    ThriftHiveMetastoreGetDatabaseException: O1 O2;
    ThriftHiveMetastoreCreateDatabaseException: O1 O2 O3;
    ThriftHiveMetastoreDropDatabaseException: O1 O2 O3;
    ThriftHiveMetastoreGetAllTablesException: O1;
    ThriftHiveMetastoreGetTableException: O1 O2;
    ThriftHiveMetastoreGetTableReqException: O1 O2;
    ThriftHiveMetastoreCreateTableException: O1 O2 O3 O4;
    ThriftHiveMetastoreAlterTableException: O1 O2;
    ThriftHiveMetastoreAlterTableWithEnvironmentContextException: O1 O2;
    ThriftHiveMetastoreLockException: O1 O2;
    ThriftHiveMetastoreCheckLockException: O1 O2 O3;
    ThriftHiveMetastoreDropTableException: O1 O3;
    ThriftHiveMetastoreGetPartitionNamesException: O2;
    ThriftHiveMetastoreGetPartitionsByFilterException: O1 O2;
    ThriftHiveMetastoreGetPartitionsByNamesException: O1 O2;
    ThriftHiveMetastoreAddPartitionsException: O1 O2 O3;
    ThriftHiveMetastoreAlterPartitionsException: O1 O2;
    ThriftHiveMetastoreDropPartitionException: O1 O2;
}
