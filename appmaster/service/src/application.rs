//! A service as an application: what is submitted for it, and what its report says of it.

use ryarn_common::{
    AppReport, AppSpec, AppState, LaunchSpec, Program, Resources, ServiceReport, Vcores, mib,
};

use crate::{Config, Definition, KIND, MASTER, State, Status};

pub fn application(name: &str, definition: Definition) -> AppSpec {
    let master = LaunchSpec::new(Program::Ryarn, [MASTER]);
    let mut spec = AppSpec::new(name, master, Resources::new(mib(256), Vcores::ZERO));
    let config = Config { definition, key: ryarn_common::token::random_text() };
    (spec.kind, spec.service) = (KIND.into(), Some(name.into()));
    (spec.priority, spec.config) =
        (config.band().into(), serde_json::to_string(&config).expect("plain data"));
    spec
}

/// Why the service's master has failed several times, if it has never run.
pub fn master_failure(report: &AppReport) -> Option<String> {
    const PATIENCE: u32 = 3;
    let last = report.attempts.iter().rev().find(|it| it.state == AppState::Failed)?;
    let is_hopeless =
        report.attempt > PATIENCE && report.status.is_empty() && report.state != AppState::Running;
    is_hopeless.then(|| format!("its master cannot start: {}", last.diagnostics))
}

impl Status {
    /// What its master last published, unless that has stopped or cannot start. `application` is
    /// `None` once the history has forgotten it.
    pub fn published(service: &ServiceReport, application: Option<&AppReport>) -> Option<Self> {
        if !service.running {
            let diagnostics = application.map(|it| it.diagnostics.clone()).unwrap_or_default();
            return Some(Self { state: State::Stopped, diagnostics, ..Self::default() });
        }
        match master_failure(application?) {
            Some(diagnostics) => {
                Some(Self { state: State::Failing, diagnostics, ..Self::default() })
            }
            None => serde_json::from_str(&application?.status).ok(),
        }
    }
}
