//! HSClientProtocol: what MapReduce's clients ask a history server once their job has ended.
//!
//! When a master unregisters, the ResourceManager asks it those questions, and keeps the answers
//! among its user's staged files.
//!
//! Invariant: it dials only the host of the master's own node, and a job's end never depends on that.

use std::time::Duration;

use prost::Message;
use ryarn_common::token::Subject;
use ryarn_common::{AppReport, ApplicationId, AttemptId, FinalStatus};
use ryarn_ipc::frame::delimited;
use ryarn_resourcemanager::api::{Caller, NewFile, Refusal, StagedPath, StagingChange};
use tokio::time::timeout;
use tokio_stream::StreamExt;

use super::Server;
use super::client_token::client_token;
use crate::exception::{Answer, Class};
use crate::ipc::client::{Client, Credential};
use crate::ipc::{Call, Identity, reply};
use crate::view;
use crate::wire::job_record::Diagnostics;
use crate::wire::job_report_response::Report;
use crate::wire::{
    self, AboutJob, AboutTaskAttempt, JobId, JobRecord, JobReportResponse, TaskEvents, Token,
};

pub(super) const PROTOCOL: &str = "org.apache.hadoop.mapreduce.v2.api.HSClientProtocolPB";
/// The same from a standby, which is never passed on again.
pub(super) const RELAYED: &str = "ryarn.RelayedJobHistory";
const MASTER_PROTOCOL: &str = "org.apache.hadoop.mapreduce.v2.api.MRClientProtocolPB";
const KIND: &str = "MAPREDUCE";
/// A record there is named after its application, so `staging_retention` applies to it.
const FOLDER: &str = "/.ryarn-jobs";
/// Of one user's records, in number and in bytes. The oldest go first.
const MAX_RECORDS: (usize, u64) = (2000, 512 << 20);
const MAX_RECORD_BYTES: u64 = 64 << 20;
const MAX_EVENTS: i32 = 50_000;
/// A task's report holds all its counters, so those of a larger job are left out.
const MAX_REPORTED_TASKS: usize = 1000;
const MAX_DIAGNOSED_ATTEMPTS: usize = 100;
const ATTEMPT_SUCCEEDED: i32 = 3;
/// For what every client asks, and again for the details.
const MASTER_TIMEOUT: Duration = Duration::from_secs(10);

fn about(id: ApplicationId, which: Option<i32>, most: Option<i32>) -> AboutJob {
    AboutJob { id: JobId { application: id.into(), number: id.number as i32 }, which, most }
}

fn path_of(id: ApplicationId) -> Result<StagedPath, Refusal> {
    StagedPath::new(&format!("{FOLDER}/{id}"))
}

async fn ask_master(
    address: (&str, u16),
    report: &AppReport,
    token: Option<Token>,
) -> anyhow::Result<JobRecord> {
    let (job, mut record) = (about(report.id, None, None), JobRecord::default());
    let essentials = async {
        let name = Credential::Name(report.user.clone());
        let mut master =
            Client::connect(address, MASTER_PROTOCOL, token.map_or(name, Credential::Token))
                .await?;
        record.report = master.call("getJobReport", &job).await?;
        record.counters = master.call("getCounters", &job).await?;
        anyhow::Ok(master)
    };
    let mut master = timeout(MASTER_TIMEOUT, essentials).await??;
    let details = async {
        let all = about(report.id, Some(0), Some(MAX_EVENTS));
        record.events =
            TaskEvents::decode(&*master.call("getTaskAttemptCompletionEvents", &all).await?)?;
        let failed = record.events.events.iter().filter(|it| it.status != ATTEMPT_SUCCEEDED);
        for attempt in failed.map(|it| it.attempt).take(MAX_DIAGNOSED_ATTEMPTS).collect::<Vec<_>>()
        {
            let answer = master.call("getDiagnostics", &AboutTaskAttempt { id: attempt }).await?;
            if answer.len() as u64 <= MAX_RECORD_BYTES / 2 / MAX_DIAGNOSED_ATTEMPTS as u64 / 2 {
                record.diagnostics.push(Diagnostics { attempt, answer });
            }
        }
        if record.events.events.len() <= MAX_REPORTED_TASKS {
            for kind in [1, 2] {
                let tasks = about(report.id, Some(kind), None);
                record.tasks.insert(kind, master.call("getTaskReports", &tasks).await?);
            }
        }
        anyhow::Ok(())
    };
    if let Err(error) = timeout(MASTER_TIMEOUT, details).await.map_err(Into::into).flatten() {
        tracing::info!(application = %report.id, "the job's record lacks details: {error:#}");
    }
    Ok(record)
}

/// The master's own report, with the outcome that it did not yet dare to tell.
fn job_report(report: &AppReport, of_master: &[u8]) -> Vec<u8> {
    let state = match report.final_status {
        FinalStatus::Succeeded => 4,
        FinalStatus::Killed => 6,
        _ => 5,
    };
    let known = Report {
        id: Some(about(report.id, None, None).id),
        started_at: Some(view::millis(Some(report.submitted_at)) as i64),
        finished_at: Some(view::millis(report.finished_at) as i64),
        user: Some(report.user.clone()),
        name: Some(report.name.clone()),
        diagnostics: Some(report.diagnostics.clone()),
        state: None,
    };
    // Of messages that follow each other, protobuf keeps each field's last value.
    let [before, after] = [known, Report { state: Some(state), ..Default::default() }]
        .map(|report| JobReportResponse { report }.encode_to_vec());
    [&before, of_master, &after].concat()
}

impl Server {
    async fn owner_of(&self, report: &AppReport) -> Result<Caller, Refusal> {
        let subject = Subject::User { name: report.user.clone(), admin: false };
        self.api.auth().caller(subject, &self.peer).await
    }

    /// Does nothing unless the attempt is MapReduce's.
    pub(super) async fn record_job(&self, attempt: AttemptId) {
        let record = async {
            let report = self.api.application(&Caller::itself(), attempt.application).await?;
            let is_running = report.kind == KIND && !report.state.is_final();
            let latest = report.attempts.last().filter(|it| is_running && it.id == attempt);
            let place =
                latest.and_then(|it| it.node.as_ref().zip(u16::try_from(it.endpoint.port?).ok()));
            let Some((node, port)) = place else { return Ok(()) };
            let host = wire::NodeId::from(node).host;
            let token = client_token(&self.api, &self.owner_of(&report).await?, &report).await?;
            let record = ask_master((host.trim_matches(['[', ']']), port), &report, token).await?;
            anyhow::Ok(self.store(&report, record).await?)
        };
        if let Err(error) = record.await {
            tracing::warn!(%attempt, "cannot keep the job's counters: {error:#}");
        }
    }

    async fn store(&self, report: &AppReport, record: JobRecord) -> Result<(), Refusal> {
        let (api, owner) = (&self.api, self.owner_of(report).await?);
        let file = NewFile { path: path_of(report.id)?, permission: 0o600, overwrite: true };
        api.stage_file(&owner, file, tokio_stream::once(Ok(record.encode_to_vec().into()))).await?;
        let mut records = api.staged_children(&owner, &StagedPath::new(FOLDER)?).await?;
        records.sort_by_key(|(_, it)| std::cmp::Reverse(it.modified));
        let mut bytes = 0;
        for (count, (path, entry)) in records.into_iter().enumerate() {
            bytes += entry.length;
            if count >= MAX_RECORDS.0 || bytes > MAX_RECORDS.1 {
                api.stage(&owner, path, StagingChange::Delete { recursive: false }).await?;
            }
        }
        Ok(())
    }

    /// An empty one, if the job's has gone.
    async fn load(&self, report: &AppReport) -> Result<JobRecord, Refusal> {
        let read = async {
            let entry =
                self.api.staged(&self.owner_of(report).await?, &path_of(report.id)?).await?;
            let mut bytes = Vec::new();
            if let Some(digest) = entry.digest.filter(|_| entry.length <= MAX_RECORD_BYTES) {
                let mut pieces = self.api.download(digest, 0).await?;
                while let Some(piece) = pieces.next().await {
                    bytes.extend(piece?);
                }
            }
            Ok(JobRecord::decode(&*bytes).unwrap_or_default())
        };
        match read.await {
            Err(Refusal::NotFound(_)) => Ok(JobRecord::default()),
            outcome => outcome,
        }
    }

    /// Clients know one address for a history server, so a standby asks the active one for them.
    pub(super) async fn relay_history(
        &self,
        who: &Identity,
        call: Call<'_>,
    ) -> Option<Answer<Vec<u8>>> {
        let Err(Refusal::Standby { active: Some(active) }) = self.api.require_active() else {
            return None;
        };
        let who = match who {
            Identity::Token(token) | Identity::Ticket { token, acts_for: None } => {
                Credential::Token(Token::new(token, "", ""))
            }
            Identity::Claimed(name) => Credential::Name(name.clone()),
            Identity::Ticket { .. } => return None,
        };
        let relay = async { Client::connect(&active, RELAYED, who).await?.relay(call).await };
        let answer = timeout(MASTER_TIMEOUT, relay).await.ok()?;
        Some(
            answer
                .map(|it| delimited(&it))
                .map_err(|error| Class::Yarn.says(format!("{active}: {error}"))),
        )
    }

    pub(super) async fn serve_history(&self, caller: &Caller, call: Call<'_>) -> Answer<Vec<u8>> {
        let asked = match call.method {
            "getJobReport"
            | "getCounters"
            | "getTaskAttemptCompletionEvents"
            | "getTaskReports" => call.read()?,
            "getDiagnostics" => {
                AboutJob { id: call.read::<AboutTaskAttempt>()?.id.task.job, ..Default::default() }
            }
            _ => return Err(call.unsupported()),
        };
        let report = match self.api.application(caller, asked.id.application.into()).await {
            // To a client, no report means no such job.
            Err(Refusal::NotFound(_)) if call.method == "getJobReport" => {
                return Ok(delimited(&[]));
            }
            report => report?,
        };
        // Counters and diagnostics may show a job's data, as its logs do.
        let [_, may_read] = self.api.rights(caller, report.id).await?;
        if !may_read {
            return Err(Class::AccessControl.says(format!(
                "{} may not read the logs of {}, and so not its job's record; ask its user",
                caller.user, report.id
            )));
        }
        let mut record = self.load(&report).await?;
        let count = |it: Option<i32>| it.unwrap_or(0).max(0) as usize;
        Ok(delimited(&match call.method {
            "getJobReport" => job_report(&report, &record.report),
            // Without any, the client says that the job is retired.
            "getCounters" => record.counters,
            "getTaskReports" => record.tasks.remove(&asked.which()).ok_or_else(|| {
                Class::Yarn.says(format!(
                    "ryarn has no reports of the tasks of {}; it keeps them for recent jobs of up \
                     to {MAX_REPORTED_TASKS} tasks",
                    report.id
                ))
            })?,
            "getDiagnostics" => {
                let attempt = call.read::<AboutTaskAttempt>()?.id;
                let found = record.diagnostics.into_iter().find(|it| it.attempt == attempt);
                found.map(|it| it.answer).unwrap_or_default()
            }
            _ => {
                let events = record.events.events.into_iter().skip(count(asked.which));
                return reply(TaskEvents { events: events.take(count(asked.most)).collect() });
            }
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_is_the_masters_own_but_for_its_state() {
        let mut application = AppReport::default();
        (application.final_status, application.name) = (FinalStatus::Succeeded, "short".into());
        let running = Report { state: Some(3), name: Some("whole".into()), ..Default::default() };
        let told = |of_master: &[u8]| {
            let report =
                JobReportResponse::decode(&*job_report(&application, of_master)).unwrap().report;
            (report.state(), report.name().to_owned())
        };
        assert_eq!(
            told(&JobReportResponse { report: running }.encode_to_vec()),
            (4, "whole".into())
        );
        assert_eq!(told(&[]), (4, "short".into()));
    }
}
