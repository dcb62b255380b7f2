//! Calls to whichever NameNode of an HDFS is active.

use anyhow::{Context, Result, anyhow};
use prost::Message;
use ryarn_kerberos::{Keytab, on_host};

use super::ipc::Connection;
use super::settings::HdfsSettings;
use super::ticket::Ticket;

const PROTOCOL: &str = "org.apache.hadoop.hdfs.protocol.ClientProtocol";
const PRINCIPAL: &str = "dfs.namenode.kerberos.principal";

pub(super) struct NameNodes {
    /// Among its NameNodes, the one that answered last comes first.
    settings: HdfsSettings,
    /// Without one, the ticket is from this user's own cache.
    own: Option<Keytab>,
    connection: Option<Connection>,
}

impl NameNodes {
    pub(super) fn new(settings: &HdfsSettings, own: Option<&Keytab>) -> Self {
        Self { settings: settings.clone(), own: own.cloned(), connection: None }
    }

    /// Asks each in turn, and returns the first answer.
    pub(super) fn call<T: Message + Default>(
        &mut self,
        method: &str,
        request: &impl Message,
    ) -> Result<T> {
        let ask = |mut it: Connection| it.call(method, request).map(|answer| (it, answer));
        let (mut answer, mut causes) = (self.connection.take().and_then(|it| ask(it).ok()), vec![]);
        while answer.is_none() && causes.len() < self.settings.name_nodes.len() {
            match self.connect().and_then(ask) {
                Ok(found) => answer = Some(found),
                Err(error) => {
                    causes.push(format!("{}: {error:#}", self.settings.name_nodes[0]));
                    self.settings.name_nodes.rotate_left(1);
                }
            }
        }
        let (connection, answer) = answer.ok_or_else(|| anyhow!(causes.join(", and ")))?;
        self.connection = Some(connection);
        Ok(answer)
    }

    fn connect(&self) -> Result<Connection> {
        let (settings, address) = (&self.settings, &self.settings.name_nodes[0]);
        if !settings.has_kerberos {
            return Connection::open(address, PROTOCOL, &settings.user);
        }
        let principal = settings.properties.get(PRINCIPAL).with_context(|| {
            format!("{PRINCIPAL} is not set; put that HDFS's files in HADOOP_CONF_DIR")
        })?;
        let ticket = Ticket {
            own: self.own.as_ref(),
            server: on_host(principal, address.rsplit_once(':').unwrap_or_default().0),
            least: settings.protection_of_calls,
        };
        Connection::open_with(address, PROTOCOL, &ticket, settings.acts_for.as_deref())
    }
}
