//! Tells the ranks of a gang where to find each other, in the variables that PyTorch reads.
//!
//! Invariant: no rank is launched before all have their grants, and all ranks run again together.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use ryarn_common::ports::RENDEZVOUS_PORT;
use ryarn_common::{Exit, ExitStatus, Network, NodeId, TaskTag, vars};

use super::pool::Rank;
use super::{Entry, State, Tasks};
use crate::core::session::Session;
use crate::{ContainerExit, Event, Grant, Running, Task};

/// It lies below the ports that Linux gives to outgoing connections.
const PORTS: Range<u16> = 20_000..30_000;
/// Every rank has the whole list, so the launches would grow with the square of a larger gang.
const MAX_PEERS: usize = 1024;

/// As `RYARN_HOST` has it.
fn host(node: &NodeId) -> &str {
    node.host().trim_matches(['[', ']'])
}

impl Rank {
    /// The job's own variables come first.
    fn set(&mut self, session: &Session, name: &str, value: impl ToString) {
        if [&self.task.launch.env, &session.application.task_env]
            .iter()
            .all(|it| !it.contains_key(name))
        {
            self.task.env.entry(name.into()).or_insert_with(|| value.to_string());
        }
    }

    fn launch(mut self, session: &mut Session, master_address: &str) {
        self.set(session, "MASTER_ADDR", master_address);
        session.launch(self.grant, Some(self.tag), self.task);
    }
}

impl Tasks {
    /// Takes a rank that counts as running, and launches the gang if it was the last.
    pub(super) fn gather_rank(
        &mut self,
        grant: Grant,
        tag: TaskTag,
        task: Task,
        session: &mut Session,
    ) {
        let State::Running { pool, .. } = self.entries[&tag.key].state else { return };
        // If the grant is taken back meanwhile, its exit must be known as this task's.
        session.held.entry(grant.container).and_modify(|it| it.task = Some(tag.clone()));
        let size = self.started_in_group[&tag.key.group];
        self.gang_mut(pool).gathered.push(Rank { grant, tag, task });
        if self.pools[&pool].waiting.is_empty() && self.pools[&pool].claimed == 0 {
            let ranks = take(&mut self.gang_mut(pool).gathered);
            self.gang_mut(pool).gathered = launch_ranks(ranks, size, session);
        }
    }

    /// On a private network the others wait for the first rank's address.
    pub(super) fn launch_other_ranks(&mut self, first: &Running, session: &mut Session) {
        if let Some(tag) = &first.task
            && let Some(pool) = self.pool_of_run(&tag.key, first.container)
            && first.ports.contains_key(RENDEZVOUS_PORT)
            && let Some(gang) = &mut self.pool_mut(pool).gang
        {
            take(&mut gang.gathered).into_iter().for_each(|it| it.launch(session, first.host()));
        }
    }

    pub(super) fn recall_finished_ranks(&mut self, pool: u64) {
        if !self.pools[&pool].shape.has_ranks || self.pools[&pool].waiting.is_empty() {
            return;
        }
        for (key, task) in take(&mut self.gang_mut(pool).finished) {
            // The master may have started it again itself.
            if self.entries.contains_key(&key) {
                continue;
            }
            let (mode, state) = (self.pools[&pool].mode, State::Waiting { pool });
            self.entries.insert(key.clone(), Entry::new(task, mode, state));
            self.history.reopen(&key);
            self.succeeded -= 1;
            self.pool_mut(pool).waiting.insert(key.clone());
            let exit = Exit::new(ExitStatus::ABORTED, "another task of its gang had to run again");
            self.events.push(Event::Interrupted { key, exit: ContainerExit { ran: None, exit } });
        }
    }
}

/// Returns the ranks that must wait for the first one's address.
fn launch_ranks(mut ranks: Vec<Rank>, size: u64, session: &mut Session) -> Vec<Rank> {
    ranks.sort_by(|a, b| a.tag.key.cmp(&b.tag.key));
    let mut hasher = DefaultHasher::new();
    ranks[0].grant.container.hash(&mut hasher);
    let port = PORTS.start + (hasher.finish() % PORTS.len() as u64) as u16;
    Arc::make_mut(&mut ranks[0].task.launch).ports.insert(RENDEZVOUS_PORT.into(), port);

    let is_private = ranks[0].task.launch.network == Network::Private;
    let hosts = Vec::from_iter(ranks.iter().map(|it| host(&it.grant.node).to_owned()));
    let peers = (!is_private && hosts.len() <= MAX_PEERS).then(|| hosts.join(","));
    let mut on_node = HashMap::<NodeId, u64>::new();
    for rank in &mut ranks {
        let earlier = on_node.entry(rank.grant.node.clone()).or_default();
        // Programs pick their device by it, and a task sees only its own devices.
        let local_rank = if rank.grant.resources.milli_gpus() > 0 { 0 } else { *earlier };
        *earlier += 1;
        rank.set(session, "RANK", rank.tag.key.index);
        rank.set(session, "WORLD_SIZE", size);
        rank.set(session, "LOCAL_RANK", local_rank);
        rank.set(session, "MASTER_PORT", port);
        peers.iter().for_each(|peers| rank.set(session, vars::PEERS, peers));
    }
    if is_private {
        ranks.remove(0).launch(session, "127.0.0.1");
        return ranks;
    }
    ranks.into_iter().for_each(|rank| rank.launch(session, &hosts[0]));
    Vec::new()
}
