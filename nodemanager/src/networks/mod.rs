//! Gives containers network namespaces with addresses of their own.
//!
//! The plugins take longer than a whole job, so a namespace that had no open port waits a while for its
//! user's next container. That is safe because a container has no right to change its namespace.
//!
//! Invariant: an attachment is on record from before the plugins are called until they have undone it.

mod attachment;
mod overlay;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use ryarn_common::protocol::Subnets;
use ryarn_common::token::Key;
use ryarn_common::{Exit, ExitStatus, decode_text};
use ryarn_config::NodeConfig;
use ryarn_network::{Cni, Member};
use ryarn_process::supervisor::Stop;
use tokio::sync::{Mutex, RwLock, watch};

use self::attachment::Attachment;
use self::overlay::Overlay;
use crate::fault::unless_cancelled;
use crate::layout::{Folder, Layout};
use crate::provisioning::Provisioning;
use crate::sandbox::Sandbox;

const IDLE_TIME: Duration = Duration::from_secs(60);
const MOST_IDLE: usize = 32;

#[derive(Clone)]
pub(crate) struct Networks(Arc<Shared>);

struct Shared {
    layout: Layout,
    provisioning: Provisioning,
    may_mount: bool,
    /// The site's own network. Without one, the cluster's is used.
    site: Option<Cni>,
    subnets: watch::Sender<Option<Subnets>>,
    state: Mutex<State>,
    /// Is read-locked while an attachment is being undone.
    undoing: RwLock<()>,
}

struct State {
    overlay: Overlay,
    held: HashMap<Folder, Attachment>,
    /// With the time of each one's release, oldest first.
    idle: Vec<(Attachment, Instant)>,
    marks: HashMap<String, u32>,
}

/// The node's trouble, but one that another try would not mend.
fn unable(error: anyhow::Error) -> Exit {
    Exit::new(
        ExitStatus::CANNOT_RUN,
        format!("its node cannot give it a private network: {error:#}"),
    )
}

impl State {
    fn members(&self) -> Vec<Member> {
        let all = self.held.values().chain(self.idle.iter().map(|it| &it.0));
        all.filter_map(Attachment::member).collect()
    }

    async fn admit(&self) -> anyhow::Result<()> {
        self.overlay.admit(&self.members()).await
    }
}

impl Networks {
    pub(crate) fn new(
        layout: Layout,
        config: &NodeConfig,
        provisioning: Provisioning,
        key: watch::Receiver<Option<Key>>,
        may_mount: bool,
    ) -> anyhow::Result<Self> {
        let read = |path: &PathBuf| {
            let parse = || Cni::parse(&decode_text(&std::fs::read(path)?)?, &config.cni_path);
            parse().with_context(|| format!("cannot use {} as `cni_config`", path.display()))
        };
        let overlay =
            Overlay::new(layout.clone(), provisioning.node.clone(), key, config.cni_path.clone());
        let (held, idle, marks) = Default::default();
        Ok(Self(Arc::new(Shared {
            layout,
            provisioning,
            may_mount,
            site: config.cni_config.as_ref().map(read).transpose()?,
            subnets: watch::Sender::new(None),
            state: Mutex::new(State { overlay, held, idle, marks }),
            undoing: RwLock::new(()),
        })))
    }

    /// Returns the container's address, and where its namespace can be opened.
    pub(crate) async fn attach(
        &self,
        sandbox: &Sandbox,
        ports: Vec<u16>,
        cancel: &Stop,
    ) -> Result<(String, PathBuf), Exit> {
        if !self.0.may_mount {
            return Err(unable(anyhow::anyhow!(
                "that needs a node that runs as root, with CAP_SYS_ADMIN"
            )));
        }
        // The lock is kept for a spare, or rules that were written meanwhile would leave it out.
        let mut state = self.0.state.lock().await;
        let spare = state.idle.iter().rposition(|it| it.0.user() == sandbox.allocation.user);
        let is_known = spare.is_some() && ports.is_empty();
        let mut attachment = match spare {
            Some(at) => state.idle.remove(at).0,
            None => {
                drop(state);
                let made = self.make(sandbox, cancel).await?;
                state = self.0.state.lock().await;
                made
            }
        };
        let opened = attachment.open(&self.0.layout, ports);
        let found = attachment.address_and_namespace();
        state.held.insert(sandbox.folder, attachment);
        let admitted = match opened {
            Ok(()) if !is_known => state.admit().await,
            opened => opened,
        };
        if let Err(error) = admitted {
            // It must not wait for the user's next container, which would count on its rules.
            let failed = state.held.remove(&sandbox.folder);
            drop(state);
            self.undo(failed.into_iter().collect()).await;
            return Err(unable(error));
        }
        Ok(found)
    }

    async fn make(&self, sandbox: &Sandbox, cancel: &Stop) -> Result<Attachment, Exit> {
        let (cni, mark) = match &self.0.site {
            Some(cni) => (cni.clone(), 0),
            None => self.join(sandbox, cancel).await?,
        };
        Attachment::make(&self.0.layout, cni, &sandbox.allocation.user, mark).await.map_err(unable)
    }

    /// Makes the node a part of the cluster's network. Returns how to attach to that, and the user's mark.
    async fn join(&self, sandbox: &Sandbox, cancel: &Stop) -> Result<(Cni, u32), Exit> {
        let user = &sandbox.allocation.user;
        {
            let state = self.0.state.lock().await;
            if let Some((cni, mark)) = state.overlay.cni().zip(state.marks.get(user)) {
                return Ok((cni, *mark));
            }
        }
        let asked = self.0.provisioning.join_network(Some(sandbox.container()));
        let membership = unless_cancelled(cancel, asked).await?;
        let mut state = self.0.state.lock().await;
        state.marks.insert(user.clone(), membership.mark);
        // What the node has heard meanwhile may be newer.
        let cni = match state.overlay.cni() {
            Some(cni) => cni,
            None => state.overlay.follow(&membership.subnets).await.map_err(unable)?,
        };
        Ok((cni, membership.mark))
    }

    pub(crate) fn release(&self, folder: Folder) {
        let this = self.clone();
        tokio::spawn(async move {
            let _undoing = this.0.undoing.read().await;
            let mut state = this.0.state.lock().await;
            let Some(attachment) = state.held.remove(&folder) else { return };
            if attachment.is_reusable() && state.idle.len() < MOST_IDLE {
                return state.idle.push((attachment, Instant::now()));
            }
            // The rules forget an address before it can be given out again.
            let _ = state.admit().await;
            drop(state);
            attachment.undo(&this.0.layout).await;
        });
    }

    /// Takes up the attachments of the containers that run, and undoes all others. It blocks.
    pub(crate) fn recover<'a>(&self, running: impl Iterator<Item = &'a Sandbox>) {
        let (mut found, mut state) =
            (Attachment::recorded(&self.0.layout), self.0.state.blocking_lock());
        for sandbox in running {
            let own = found
                .iter()
                .position(|it| Some(it.address_and_namespace().0) == sandbox.own_address);
            state.held.extend(own.map(|at| (sandbox.folder, found.swap_remove(at))));
        }
        let this = self.clone();
        tokio::spawn(async move { this.undo(found).await });
    }

    async fn undo(&self, attachments: Vec<Attachment>) {
        let _undoing = self.0.undoing.read().await;
        for attachment in attachments {
            attachment.undo(&self.0.layout).await;
        }
    }

    pub(crate) fn hear(&self, subnets: Subnets) {
        self.0.subnets.send_replace(Some(subnets));
    }

    /// Follows the other nodes, and undoes what has been idle for long. It never returns.
    pub(crate) async fn maintain(self) {
        let (mut subnets, mut trouble) = (self.0.subnets.subscribe(), None);
        subnets.mark_changed();
        loop {
            let has_changed = tokio::time::timeout(IDLE_TIME / 2, subnets.changed()).await.is_ok();
            let latest =
                subnets.borrow_and_update().clone().filter(|_| has_changed || trouble.is_some());
            if let Some(latest) = latest.filter(|_| self.0.site.is_none() && self.0.may_mount) {
                let fault = self.follow(latest).await.err();
                if let Some(cause) = fault.as_ref().filter(|_| fault != trouble) {
                    tracing::warn!(
                        "containers here cannot reach those with a private network: {cause}"
                    );
                }
                trouble = fault;
            }
            let mut state = self.0.state.lock().await;
            let old: Vec<_> = state
                .idle
                .extract_if(.., |it| it.1.elapsed() >= IDLE_TIME)
                .map(|it| it.0)
                .collect();
            if !old.is_empty() {
                let _ = state.admit().await;
                drop(state);
                self.undo(old).await;
            }
        }
    }

    /// Every node needs a subnet, since its masters and its other containers dial from an address in that.
    async fn follow(&self, mut subnets: Subnets) -> Result<(), String> {
        if subnets.subnets.iter().all(|it| it.node != self.0.provisioning.node) {
            subnets =
                self.0.provisioning.join_network(None).await.map_err(|it| it.diagnostics)?.subnets;
        }
        let mut state = self.0.state.lock().await;
        state.overlay.follow(&subnets).await.map_err(|it| format!("{it:#}"))?;
        state.admit().await.map_err(|it| format!("{it:#}"))
    }

    /// Undoes everything, once the node has no container.
    pub(crate) async fn finish(&self) {
        let _last = self.0.undoing.write().await;
        let mut state = self.0.state.lock().await;
        let (held, idle) = (std::mem::take(&mut state.held), std::mem::take(&mut state.idle));
        for attachment in held.into_values().chain(idle.into_iter().map(|it| it.0)) {
            attachment.undo(&self.0.layout).await;
        }
        state.overlay.close().await;
    }
}

/// Undoes all that a NodeManager which was killed has left.
pub(crate) async fn clean_up(layout: &Layout) {
    for attachment in Attachment::recorded(layout) {
        attachment.undo(layout).await;
    }
    overlay::lower_recorded(layout).await;
}

#[cfg(test)]
mod tests {
    use ryarn_common::token::Secret;
    use ryarn_net::locator::Locator;
    use serde_json::json;

    use super::*;

    #[tokio::test]
    async fn a_spare_stays_in_the_rules_while_it_passes_to_a_container() {
        let root = tempfile::tempdir().unwrap();
        let (layout, sandbox) = (Layout::create(root.path(), false).unwrap(), Sandbox::default());
        let record = json!({
            "id": "ryarn-1", "cni": { "list": null, "folders": [] }, "result": null,
            "address": "10.1.0.7", "user": sandbox.allocation.user, "mark": 1, "ports": [],
        });
        std::fs::create_dir(layout.networks()).unwrap();
        std::fs::write(layout.networks().join("ryarn-1"), record.to_string()).unwrap();
        let spare = Attachment::recorded(&layout).pop().unwrap();
        let provisioning = Provisioning {
            node: sandbox.allocation.node.clone(),
            channel: watch::channel(None).1,
            locator: Locator::new("localhost:1", Secret::default()).unwrap(),
        };
        let (config, key, cancel) = (NodeConfig::default(), watch::channel(None).1, Stop::new());
        let networks = Networks::new(layout, &config, provisioning, key, true).unwrap();

        // The lock is fair, so whoever writes rules next has it right after the container.
        let mut busy = networks.0.state.lock().await;
        busy.idle.push((spare, Instant::now()));
        let (attached, members, ()) = tokio::join!(
            networks.attach(&sandbox, Vec::new(), &cancel),
            async { networks.0.state.lock().await.members().len() },
            async { drop(busy) },
        );
        assert_eq!((attached.unwrap().0.as_str(), members), ("10.1.0.7", 1));
    }
}
