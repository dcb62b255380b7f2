//! Following a job to its end, and killing it when its user or its reader has had enough.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind, IsTerminal};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::stat::{fstat, stat};
use ryarn_client::news::News;
use ryarn_client::{
    AppReport, ApplicationId, Client, FinalStatus, Logs, NodeState, Reason, Update, Watch,
};
use tokio::time::Instant;

use super::delivery::{Delivery, Stdout};
use super::terminal::{Show, Terminal};
use super::{Presenter, Submitted};
use crate::output;
use crate::signals::Interrupts;

/// How long an interrupted job's last output may wait for a reader that has stalled.
const LAST_OUTPUT: Duration = Duration::from_secs(2);
const REDRAW: Duration = Duration::from_millis(200);
/// How long a node that has some of a finished job's result is waited for: at least, and at most.
const NODE_WAIT: Duration = Duration::from_secs(30);
const LONGEST_NODE_WAIT: Duration = Duration::from_secs(300);

/// Returns the last report, and the exit status if it was not the job that decided it.
pub(super) async fn follow(
    job: &Submitted<'_>,
    presenter: &mut dyn Presenter,
    interrupts: &mut Interrupts,
) -> Result<(Option<AppReport>, Option<u8>)> {
    let (client, id, is_private) = (job.client, job.id, job.is_private());
    let stdout = if job.as_json || presenter.is_live() { Stdout::Log } else { own_stdout() };
    let mut follower = Follower {
        client,
        id,
        delivery: Delivery::new(presenter.tasks(), stdout),
        terminal: Terminal::open(job.as_json, !presenter.attendance().console.is_wanted()),
        presenter,
        is_private,
        report: None,
        reasons: Vec::new(),
        reasons_told: BTreeSet::new(),
        is_cut_off: false,
    };
    let mut status = None;
    let stop_on_interrupt = async {
        status = Some(interrupts.next().await);
        let kill = async {
            client.kill(id).await.with_context(|| format!("{id} may still be running"))?;
            let mut watch = client.watch(id, Logs::None);
            while watch.next().await?.is_some() {}
            tokio::time::sleep(LAST_OUTPUT).await;
            Ok(())
        };
        // A second Ctrl-C does not wait for the containers to go.
        tokio::select! {
            failed = kill => failed,
            _ = interrupts.next() => Ok(()),
        }
    };
    tokio::select! {
        relayed = follower.relay() => relayed?,
        gave_up = stop_on_interrupt => return gave_up.map(|()| (None, status)),
    }
    let fault = follower.delivery.fault().filter(|_| follower.has_succeeded());
    let written = tokio::select! {
        written = follower.terminal.close() => written,
        status = interrupts.next() => return Ok((None, Some(status))),
        () = tokio::time::sleep(LAST_OUTPUT), if status.is_some() => return Ok((None, status)),
    };
    let is_closed_pipe = |it: &io::Error| it.kind() == ErrorKind::BrokenPipe;
    match (written, fault) {
        (Err(error), _) if error.downcast_ref().is_some_and(is_closed_pipe) => {
            status = Some(output::PIPE_CLOSED);
        }
        (Ok(()), Some(fault)) => {
            let remedy = match is_private {
                true => String::new(),
                false => format!(". `ryarn logs {id} --raw --stream stdout` gives what nodes have"),
            };
            output::note(format!("error: {id} succeeded, but {fault}{remedy}"));
            status.get_or_insert(1);
        }
        (written, _) => written.context("cannot write the job's output, so the job was killed")?,
    }
    Ok((follower.report, status))
}

fn own_stdout() -> Stdout {
    let identity = |it: nix::sys::stat::FileStat| (it.st_dev, it.st_ino);
    let is_null =
        fstat(io::stdout()).is_ok_and(|it| stat("/dev/null").map(identity) == Ok(identity(it)));
    match io::stdout().is_terminal() {
        true => Stdout::Terminal,
        false if is_null => Stdout::Log,
        false => Stdout::Result,
    }
}

struct Follower<'a> {
    client: &'a Client,
    id: ApplicationId,
    delivery: Delivery,
    presenter: &'a mut dyn Presenter,
    is_private: bool,
    terminal: Terminal,
    report: Option<AppReport>,
    reasons: Vec<Reason>,
    reasons_told: BTreeSet<String>,
    /// Whether the output can no longer be written.
    is_cut_off: bool,
}

impl Follower<'_> {
    async fn relay(&mut self) -> Result<()> {
        let logs = if self.presenter.shows_output() { Logs::Attach } else { Logs::None };
        let mut watch = self.client.watch(self.id, logs);
        self.relay_news(&mut watch).await?;
        let ended_at = Instant::now();
        let has_succeeded = self.has_succeeded();
        while !self.is_cut_off && self.delivery.needs_containers(has_succeeded) {
            self.delivery.on_containers(self.client.containers(self.id).await.ok());
            let waited = ended_at.elapsed();
            let may_wait = has_succeeded
                && self.delivery.could_use_more()
                && (waited < NODE_WAIT
                    || waited < LONGEST_NODE_WAIT && self.may_nodes_return().await);
            if !may_wait || !watch.read_again().await {
                break;
            }
            self.relay_news(&mut watch).await?;
        }
        self.delivery.finish(has_succeeded);
        self.show().await
    }

    fn has_succeeded(&self) -> bool {
        self.report.as_ref().is_some_and(|it| it.final_status == FinalStatus::Succeeded)
    }

    /// Whether the ResourceManager has yet to give up on a node that cannot be read.
    async fn may_nodes_return(&self) -> bool {
        let Ok(nodes) = self.client.nodes().await else { return true };
        let is_gone =
            |it| matches!(it, NodeState::Lost | NodeState::Shutdown | NodeState::Decommissioned);
        nodes.iter().any(|it| self.delivery.is_unread(&it.id) && !is_gone(it.state))
    }

    async fn relay_news(&mut self, watch: &mut Watch) -> Result<()> {
        let mut redraw = tokio::time::interval_at(Instant::now() + REDRAW, REDRAW);
        redraw.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let what = tokio::select! {
                news = watch.next_news() => match news? {
                    Some(news) => self.take(news).map(Show::Note),
                    None => return Ok(()),
                },
                _ = redraw.tick() => self.progress(),
            };
            if let Some(reason) = self.hopeless_wait() {
                let note = if self.is_private {
                    ". A private cluster never changes, so it would wait for ever"
                } else {
                    ""
                };
                anyhow::bail!("gave up on {}: {}{note}", self.id, reason.message);
            }
            self.delivery.shows.extend(what);
            self.show().await?;
        }
    }

    /// Kills the job if its output can no longer be written.
    async fn show(&mut self) -> Result<()> {
        for what in std::mem::take(&mut self.delivery.shows) {
            if !self.terminal.show(what).await && !std::mem::replace(&mut self.is_cut_off, true) {
                self.client.kill(self.id).await?;
            }
        }
        Ok(())
    }

    /// Returns a note for the user.
    fn take(&mut self, news: News) -> Option<String> {
        match news {
            News::Update(Update::Report(report)) => {
                let note = self.presenter.on_report(&report);
                self.delivery.on_report(&report);
                if self.presenter.is_doomed() {
                    self.delivery.on_doomed();
                }
                self.report = Some(*report);
                return note;
            }
            News::Update(Update::Waiting(reasons)) => self.reasons = reasons,
            News::Update(Update::Output(piece)) => self.delivery.on_output(piece),
            News::Update(Update::Reconnecting(error)) => {
                return Some(format!("still trying: {error}"));
            }
            News::Update(_) => {}
            News::Ended(end, node) => self.delivery.on_end(end, node),
            News::Gap(gap) => {
                self.delivery.on_gap(gap);
                return Some(format!("warning: {gap}"));
            }
            News::Unreadable(it) => {
                let is_news = self.delivery.on_node_unreadable(it.node.clone());
                return is_news.then(|| format!("warning: {it}"));
            }
            News::Read(node) => self.delivery.on_node_read(node),
            News::Lost(node) => self.delivery.on_node_lost(node),
        }
        None
    }

    /// Tasks that queue behind the job's own are no news, so only a job with none running is stuck.
    fn is_stuck(&self) -> bool {
        self.report.as_ref().is_some_and(|report| report.running_containers <= 1)
    }

    /// A wait that no other job's end will cut short.
    fn hopeless_wait(&self) -> Option<&Reason> {
        let is_alone = self.is_private && self.is_stuck();
        self.reasons.iter().find(|reason| match reason.code.as_str() {
            "master-starting" | "tasks-starting" | "locality" | "preempting" | "turn" => false,
            code => is_alone || code == Reason::STORE_FAILING,
        })
    }

    fn progress(&mut self) -> Option<Show> {
        let report = self.report.as_ref()?;
        let is_stuck = self.is_stuck();
        let mut waits = self.reasons.iter().filter(|_| is_stuck);
        if let Some(reason) = waits.clone().find(|it| self.reasons_told.insert(it.code.clone())) {
            return Some(Show::Note(format!("waiting: {}", reason.message)));
        }
        let caption = match waits.next() {
            Some(reason) => format!("waiting: {}", reason.message),
            None => self.presenter.caption(report),
        };
        Some(Show::Progress(report.progress, caption))
    }
}
