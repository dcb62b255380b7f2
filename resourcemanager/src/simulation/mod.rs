//! Internal to ryarn: the way in to the core for `ryarn simulate faults`, which plays the engine.

mod questions;
mod requests;

use std::collections::BTreeMap;

pub use questions::{has_description, has_machine, scheduled_job};
pub use requests::Request;
use ryarn_common::protocol::{MasterNotice, MasterUpdate, NodeCommands, NodeUpdate};
use ryarn_common::token::Key;
use ryarn_common::{ApplicationId, AttemptId, NodeId, Time};
use ryarn_config::{Config, PoolConfig};
use serde::de::DeserializeOwned;

use crate::caller::{Caller, Standing};
use crate::clock::Reading;
use crate::core::requests::TakeOrders;
use crate::core::{
    CallId, Core, CoreView, HistoryFilter, Index, Input, Maintenance, NodeLists, Reply, Row,
};
pub use crate::core::{CommandFailure, Order};
use crate::records::{self, AppRecord, CLUSTER, ClusterRecord, HISTORY, Stored, Write};
use crate::refusal::Refusal;

/// A store's keys and values.
pub type Records = BTreeMap<String, Vec<u8>>;

/// A ResourceManager's core, with the part of `Api` that reads the history from the store. Calls
/// and streams are named by numbers that are never used twice.
pub struct Manager {
    core: Core,
    /// The archive as the store's thread would read it, which is with all the writes so far.
    archive: Vec<AppRecord>,
    /// The ended applications' idempotency keys, in the same way.
    ended_keys: BTreeMap<String, ApplicationId>,
    /// The archive's index, between its reading and its way to the core.
    index: Option<(u32, Index)>,
    /// As with any question, the engine answers this only after the turn's writes are on their way.
    reads_archive: bool,
    /// Submissions and kills of applications that have ended, which are answered from the store.
    repeats: Vec<(u64, ApplicationId)>,
    /// The keys and revocations, as `Api` learns them from the writes.
    cluster: ClusterRecord,
    pools: BTreeMap<String, PoolConfig>,
}

/// The background work that `Api` does from time to time.
#[derive(Clone, Copy, Debug)]
pub enum Background {
    SaveClock,
    SaveProgress,
    NoteWaits,
    /// Reads the archive if it is not indexed yet, or hands the core what was read the last time.
    IndexArchive,
    /// Reads a page of the archive, and tells the core of the records that were not there.
    ReadArchive,
    LookUpOwners,
}

/// What the engine must do after a turn, in the order of the fields.
pub struct Turn {
    /// `None` deletes.
    pub writes: Vec<(String, Option<Vec<u8>>)>,
    pub to_masters: Vec<(u64, MasterNotice)>,
    pub to_nodes: Vec<(u64, NodeCommands)>,
    /// With a refusal, the peer must not come back.
    pub close: Vec<(u64, Option<String>)>,
    pub replies: Vec<(u64, Result<Option<ApplicationId>, String>)>,
    /// The pools' commands that are to be run.
    pub orders: Vec<Order>,
}

fn admin() -> Caller {
    Caller { user: "admin".into(), has_admin_token: true, ..Caller::default() }
}

pub(crate) fn standing() -> Standing {
    Standing { system_groups: Vec::new(), is_admitted: true, max_applications: u32::MAX }
}

fn excluding(nodes: &[NodeId]) -> NodeLists {
    NodeLists { exclude: nodes.iter().map(NodeId::to_string).collect(), ..NodeLists::default() }
}

fn describe(refusal: Refusal) -> String {
    format!("{refusal:?}")
}

/// Begins the next epoch in `records`, and returns it with a core that has recovered from them.
pub(crate) fn boot(
    now: Time,
    config: Config,
    excluded: &[NodeId],
    records: &mut Records,
) -> (Core, u32) {
    let mut stored = Stored::default();
    for (key, bytes) in records.iter() {
        stored.add(key, bytes).expect("a core reads what a core wrote");
    }
    let cluster = stored.next_epoch(now, Key::default());
    let (epoch, (key, bytes)) = (cluster.epoch, Write::Cluster(cluster.clone()).encode());
    records.extend(bytes.map(|bytes| (key, bytes)));
    let core = Core::new(now, config, excluding(excluded), None, cluster, stored);
    (core.expect("the configuration is valid"), epoch)
}

impl Manager {
    /// Takes over `records`. Returns the epoch that it has written there.
    pub fn take_over(
        now: Time,
        config: Config,
        excluded: &[NodeId],
        records: &mut Records,
    ) -> (Self, u32) {
        fn read<T: DeserializeOwned>(records: &Records, kind: &str) -> Vec<(String, T)> {
            let folder = format!("{HISTORY}/{kind}/");
            let found = records.iter().filter(|(key, _)| key.starts_with(&folder));
            let decode = |bytes| records::decode(bytes).expect("a core reads what a core wrote");
            found.map(|(key, bytes)| (key.clone(), decode(bytes))).collect()
        }
        let pools = config.pools.clone();
        let (core, epoch) = boot(now, config, excluded, records);
        let archive = read(records, "app").into_iter().map(|(_, record)| record).collect();
        let ended_keys = read(records, "key").into_iter().collect();
        let cluster: ClusterRecord =
            records::decode(&records[CLUSTER]).expect("it was just written");
        (
            Self {
                core,
                archive,
                ended_keys,
                index: None,
                reads_archive: false,
                repeats: Vec::new(),
                cluster,
                pools,
            },
            epoch,
        )
    }

    fn view(&self) -> CoreView<'_> {
        self.core.view().with_archived(&self.archive)
    }

    fn is_archived(&self, id: ApplicationId) -> bool {
        self.archive.iter().any(|it| it.id == id)
    }

    pub fn on_background(&mut self, now: Time, work: Background) {
        let maintenance = match work {
            Background::SaveClock => Maintenance::SaveClock(Reading::default()),
            Background::SaveProgress => Maintenance::SaveProgress,
            Background::NoteWaits => Maintenance::NoteWaits,
            Background::IndexArchive => {
                let Some((epoch, index)) = self.index.take() else {
                    let rows = self.archive.iter().filter_map(Row::of);
                    self.index = self.view().wants_index().map(|epoch| (epoch, rows.collect()));
                    return;
                };
                Maintenance::ArchiveIndexed { epoch, index }
            }
            Background::LookUpOwners => Maintenance::OwnerLookedUp(admin().user, standing()),
            Background::ReadArchive => return self.reads_archive = true,
        };
        self.core.handle(now, Input::Maintenance(maintenance));
    }

    /// `None` says that the stream has closed.
    pub fn on_node(&mut self, now: Time, stream: u64, node: NodeId, update: Option<NodeUpdate>) {
        if update.as_ref().is_some_and(|it| it.register.is_some())
            && !self.view().hosts_to_admit(&node).is_empty()
        {
            // The simulated hosts are known by their names alone.
            let addresses = [(node.host().to_owned(), Vec::new())].into();
            self.core.handle(now, Input::Maintenance(Maintenance::AddressesResolved(addresses)));
        }
        let update = update.map(Box::new);
        self.core.handle(now, Input::Node { stream: CallId(stream), node, update });
    }

    /// `None` says that the stream has closed.
    pub fn on_master(
        &mut self,
        now: Time,
        stream: u64,
        attempt: AttemptId,
        update: Option<MasterUpdate>,
    ) {
        let update = update.map(Box::new);
        self.core.handle(now, Input::Master { stream: CallId(stream), attempt, update });
    }

    pub fn on_command_ended(
        &mut self,
        now: Time,
        machine: String,
        outcome: Result<(), CommandFailure>,
    ) {
        self.core.handle(now, Input::Maintenance(Maintenance::CommandEnded(machine, outcome)));
    }

    /// How many writes are durable, counted from the start; or why the store failed.
    pub fn on_store(&mut self, now: Time, outcome: Result<u64, String>) {
        self.core.handle(now, outcome.map_or_else(Input::StoreFailed, Input::Stored));
    }

    /// Ends a turn. Panics if the books do not add up.
    pub fn settle(&mut self, now: Time) -> Turn {
        if !self.pools.is_empty() {
            let request = TakeOrders {}.into();
            self.core.handle(now, Input::Request { call: CallId(0), caller: admin(), request });
        }
        let mut out = self.core.settle(now);
        let orders = out.replies.iter_mut().flat_map(|(_, reply)| match reply {
            Ok(Reply::Orders(orders)) => std::mem::take(orders),
            _ => Vec::new(),
        });
        let orders = orders.collect();
        self.core.view().check();
        for write in &out.writes {
            match write {
                Write::Archived(id, record) => {
                    self.archive.retain(|it| it.id != *id);
                    self.archive.extend(record.as_deref().cloned());
                }
                Write::Cluster(cluster) => self.cluster = cluster.clone(),
                Write::Key(digest, Some(id)) => _ = self.ended_keys.insert(digest.key(), *id),
                Write::Key(digest, None) => _ = self.ended_keys.remove(&digest.key()),
                _ => {}
            }
        }
        if std::mem::take(&mut self.reads_archive) {
            let mut ids = self.core.view().archived_ids(&HistoryFilter::default(), None.into(), 1);
            ids.retain(|id| !self.is_archived(*id));
            self.core.handle(now, Input::Maintenance(Maintenance::ArchiveLacks(ids)));
        }
        let repeats = self.repeats.drain(..).map(|(call, id)| (call, Ok(Some(id))));
        let application = |reply| match reply {
            Ok(Reply::Application(id)) => Ok(Some(id)),
            Ok(Reply::Answer(None)) => Err("its master has not answered".into()),
            Ok(_) => Ok(None),
            Err(refusal) => Err(describe(refusal)),
        };
        let (close, replies) = (out.close.into_iter(), out.replies.into_iter());
        Turn {
            writes: out.writes.iter().map(Write::encode).collect(),
            to_masters: out.to_masters.into_iter().map(|(to, it)| (to.0, it)).collect(),
            to_nodes: out.to_nodes.into_iter().map(|(to, it)| (to.0, it)).collect(),
            close: close.map(|(stream, why)| (stream.0, why.map(describe))).collect(),
            replies: replies.map(|(to, it)| (to.0, application(it))).chain(repeats).collect(),
            orders,
        }
    }

    pub fn deadline(&self) -> Time {
        self.core.deadline()
    }
}
