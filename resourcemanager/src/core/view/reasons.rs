//! Why an application waits.

use std::time::Duration;

use ryarn_common::{
    ApplicationId, ContainerReport, ContainerState, Exit, NodeId, Reason, format_duration,
};

use super::CoreView;
use crate::core::applications::{App, Attempt, Phase};
use crate::core::containers::Containers;
use crate::refusal::Refusal;

/// A master that takes longer than this to register is worth a word.
const SLOW_START: Duration = Duration::from_secs(3);

/// So is a task's container that its node has not started after this long.
const SLOW_TASK_START: Duration = Duration::from_secs(15);

/// So many of the containers that ended last are searched for starts that were refused.
const RECENT_ENDS: usize = 100;

/// Says that nodes refuse to start an application's containers, unless one has started since.
fn explain_refusals(app: &App, live: &Containers) -> Option<Reason> {
    let cause_of = |it: &'_ ContainerReport| {
        Some(it.exit.as_ref()?.diagnostics.strip_prefix(Exit::REFUSED)?.to_owned())
    };
    let mut refused =
        app.ended().iter().rev().take(RECENT_ENDS).filter_map(|it| Some((it, cause_of(it)?)));
    let (last, cause) = refused.next()?;
    let mut later = app.containers().range(last.id..).map(|id| live[*id].report());
    if later.any(|it| it.state == ContainerState::Running) {
        return None;
    }
    let others = match refused.count() {
        0 => String::new(),
        count => format!(", as nodes did {count} of its other recent containers"),
    };
    let message = format!("node {} refused to start {}{others}: {cause}", last.node, last.id);
    Some(Reason::new("start-refused", message))
}

impl CoreView<'_> {
    /// The reasons, an estimate of its start, and the problems of the nodes on which the application runs.
    pub(crate) fn why(&self, id: ApplicationId) -> Result<Vec<Reason>, Refusal> {
        self.record(id)?;
        let mut reasons = self.reasons(id);
        if reasons.iter().any(|it| ["no-room", "holding-room"].contains(&&*it.code)) {
            reasons.extend(self.cell.estimate(id));
        }
        reasons.extend(self.apps.active(id).and_then(|app| self.explain_slow_tasks(app)));
        self.nodes.explain_hosts_of(id, &mut reasons);
        Ok(reasons)
    }

    /// What [`AppReport::is_waiting`](ryarn_common::AppReport::is_waiting) says of its report, which
    /// is far more costly to make.
    pub(super) fn is_waiting(&self, app: &App) -> bool {
        let (record, id) = (app.record(), app.record().id);
        let has_tasks = app.containers().len() > usize::from(!record.unmanaged);
        match app.phase() {
            Phase::Submitting | Phase::Ended => false,
            Phase::Active(Attempt::Registered) => {
                !has_tasks && (self.cell.has_request(id) || !self.reasons(id).is_empty())
            }
            Phase::Ending if record.launched_at.is_some() => {
                !has_tasks && !self.reasons(id).is_empty()
            }
            Phase::Active(_) | Phase::Ending => true,
        }
    }

    pub(crate) fn reasons(&self, id: ApplicationId) -> Vec<Reason> {
        let Some(app) = self.apps.get(id) else { return Vec::new() };
        let is_recovering = self.nodes.may_hide_work_of(self.cx, id);
        let matters = |node: &NodeId| is_recovering || app.containers_on(node) > 0;
        let silence = self.nodes.silence_reason(self.cx, matters);
        silence
            .into_iter()
            .chain(self.explain_dependencies(id))
            .chain(self.reasons_of_phase(app, is_recovering))
            .collect()
    }

    fn reasons_of_phase(&self, app: &App, is_recovering: bool) -> Vec<Reason> {
        match app.phase() {
            Phase::Submitting | Phase::Active(Attempt::Storing) | Phase::Ending => {
                let end = app.record().outcome.iter().map(|outcome| {
                    let cause = outcome.diagnostics.lines().next().unwrap_or_default();
                    format!("its end is not recorded ({} {cause}), because ", outcome.final_status)
                });
                let end: String = end.collect();
                let reason = |fault: &String| Reason::new(Reason::STORE_FAILING, end + fault);
                self.durability.fault().map(reason).into_iter().collect()
            }
            Phase::Active(Attempt::Launching) if is_recovering => {
                let message = format!(
                    "the ResourceManager has restarted, and waits for {} node(s) to report or to \
                     expire (resourcemanager.node_expiry)",
                    self.nodes.awaited()
                );
                vec![Reason::new("recovering", message)]
            }
            Phase::Active(Attempt::Launching) if app.unserved_for(self.cx) >= SLOW_START => {
                let master = app.master().map(|id| self.containers[id].report());
                master.map(|master| self.explain_slow_start(master)).into_iter().collect()
            }
            Phase::Active(Attempt::Waiting | Attempt::Registered) => {
                let mut reasons = self.cell.why(app.record().id);
                if !reasons.is_empty() {
                    reasons.splice(..0, self.explain_pins(app.record().id));
                }
                self.nodes.explain_shortage(&mut reasons);
                self.pools.explain(self.cx, app.record().id, &mut reasons);
                reasons.extend(explain_refusals(app, self.containers));
                reasons
            }
            Phase::Active(Attempt::Launching | Attempt::Expired) | Phase::Ended => Vec::new(),
        }
    }

    fn explain_slow_tasks(&self, app: &App) -> Option<Reason> {
        let age = |it: &ContainerReport| self.cx.now.since(it.granted_at);
        let all = app.containers().iter().map(|id| self.containers[*id].report());
        let mut slow = all.filter(|it| {
            !it.master && it.state == ContainerState::Starting && age(it) >= SLOW_TASK_START
        });
        let first = slow.next()?;
        let message = format!(
            "{} container(s) have yet to start, such as {}, which node {} was given {} ago: it is \
             fetching the files or the image, or waits for a disk or a mount that does not answer",
            1 + slow.count(),
            first.id,
            first.node,
            format_duration(Duration::from_secs(age(first).as_secs()))
        );
        Some(Reason::new("tasks-starting", message))
    }

    fn explain_slow_start(&self, master: &ContainerReport) -> Reason {
        let (node, expiry) = (&master.node, format_duration(self.cx.config.master_expiry));
        let message = match master.state {
            ContainerState::Running => format!(
                "its master runs on node {node}, but has not registered, and is replaced after \
                 {expiry} (resourcemanager.master_expiry); `ryarn logs` shows what it prints"
            ),
            _ => format!("node {node} is fetching its master's files, or does not answer"),
        };
        Reason::new("master-starting", message)
    }
}
