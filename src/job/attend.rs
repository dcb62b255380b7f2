//! Gives a job's one task the submitter's stdin or terminal.

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use ryarn_client::{
    AppReport, ApplicationId, Bytes, Client, ContainerReport, ContainerState, ExitStatus,
};

use super::Submitted;
use crate::handover::{GIVE_INPUT, frame};
use crate::output::note;
use crate::visit::{Console, Visit};

const PAUSES: (Duration, Duration) = (Duration::from_millis(5), Duration::from_millis(500));
/// A node may need a moment before a container that has just started can be entered.
const TRIES: u32 = 10;

#[derive(Clone, Copy, Default)]
pub(crate) struct Attendance {
    pub(crate) console: Console,
    /// Whether the task has a root or an image.
    pub(crate) has_root: bool,
}

impl Attendance {
    /// Gives the task its input while the job is followed. Lost input can decide the exit status.
    pub(super) async fn during(
        self,
        &Submitted { client, id, .. }: &Submitted<'_>,
        follow: impl Future<Output = Result<(Option<AppReport>, Option<u8>)>>,
    ) -> Result<(Option<AppReport>, Option<u8>)> {
        let attend = async {
            let Err(error) = self.attend(client, id).await else { return false };
            note(format!("error: lost the task's input: {error:#}"));
            // The task may still be waiting for it.
            let _ = client.kill(id).await;
            true
        };
        tokio::pin!(attend, follow);
        let (is_lost, (report, status)) = tokio::select! {
            is_lost = &mut attend => (is_lost, follow.await?),
            followed = &mut follow => match followed? {
                // The last of what the task wrote to its terminal may still be on its way.
                (report, None) if self.console.tty => (attend.await, (report, None)),
                followed => (false, followed),
            },
        };
        // The node kills a task whose input is lost, and that may come before this command kills the job.
        let is_killed = report.as_ref().is_some_and(|it| it.exit_status == Some(ExitStatus(137)));
        Ok((report, status.or((is_lost && (self.console.tty || is_killed)).then_some(1))))
    }

    /// Returns once the input is delivered, or with a terminal once the task has ended.
    async fn attend(self, client: &Client, id: ApplicationId) -> Result<()> {
        if self.console.is_wanted()
            && let Some(visit) = self.enter(client, id).await?
        {
            visit.relay(if self.console.tty { Bytes::copy_from_slice } else { frame }).await?;
        }
        Ok(())
    }

    /// It is `None` if the job ends before its task runs.
    async fn enter(self, client: &Client, id: ApplicationId) -> Result<Option<Visit>> {
        let (mut pause, mut tries) = (PAUSES.0, 0);
        let is_running = |it: &ContainerReport| !it.master && it.state == ContainerState::Running;
        while !client.application(id).await?.state.is_final() {
            let task = client.containers(id).await?.into_iter().find(is_running);
            if let Some(ContainerReport { id: container, pid: Some(pid), .. }) = task {
                // The task's own `PATH` need not lead to ryarn.
                let program = if self.has_root {
                    "/ryarn/bin/ryarn".into()
                } else {
                    format!("/proc/{pid}/exe")
                };
                match self.console.visit(client, container, vec![program, GIVE_INPUT.into()]).await
                {
                    Err(_) if tries < TRIES => tries += 1,
                    visit => return visit.map(Some),
                }
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 3 / 2).min(PAUSES.1);
        }
        Ok(None)
    }
}

/// For a job without `-i` that was piped data, or is a shell which had nothing to read.
pub(crate) fn explain_missing_input(command: &[String]) -> Option<&'static str> {
    if std::io::stdin().is_terminal() {
        let (program, args) = command.split_first()?;
        let is_shell = program.ends_with("sh") && !program.contains('.');
        return (is_shell && args.iter().all(|it| it.starts_with('-')))
            .then_some("the task had no terminal; for a shell on a node, use `ryarn run -it`");
    }
    crate::visit::has_unread_input()
        .then_some("the task did not get this command's stdin; -i passes it on")
}
