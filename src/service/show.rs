//! Services and their replicas, as tables and as JSON.

use anyhow::{Result, bail};
use ryarn_client::{Ports, Replica, ServiceReport, SizeAdvice};
use ryarn_common::{LeftFolder, format_labels};
use ryarn_service::{ComponentStatus, ReplicaStatus, Scaling, State, Status, read_group};
use serde_json::{Value, json};

use crate::output::{local_time, print, print_json, print_table, printable};

pub(crate) struct Overview {
    pub(super) report: ServiceReport,
    /// `None` if its master has yet to publish one, or the caller may not see it.
    pub(super) status: Option<Status>,
    pub(super) master_runs: bool,
    /// The recommended memory of each component.
    pub(super) sizes: Vec<SizeAdvice>,
    /// The cluster's latest decisions on automatic sizes.
    pub(super) sizing: Vec<String>,
    pub(super) waits: Vec<String>,
    pub(super) folders: Vec<LeftFolder>,
}

pub(crate) fn describe_folder(
    LeftFolder { component, index, node, path, until, .. }: &LeftFolder,
) -> String {
    // A node that runs as root usually keeps it beneath a folder that only root may enter.
    let help = match std::fs::read_dir(path) {
        Ok(_) => "",
        Err(_) => "; if that is closed to you, have root on that machine copy it out with `cp -a`",
    };
    format!(
        "what {component}-{index} wrote to its folder is kept on {node} in {path}, until {:.19}{help}",
        local_time(*until)
    )
}

fn folder_to_json(it: &LeftFolder) -> Value {
    json!({
        "component": it.component,
        "index": it.index,
        "container": it.container,
        "node": it.node,
        "path": it.path,
        "keptUntil": it.until,
    })
}

fn format_ports(ports: &Ports) -> String {
    ports.iter().map(|(name, port)| format!("{name}={port}")).collect::<Vec<_>>().join(",")
}

/// Of each component, the advice for the latest version that it runs, which after a rollback is not
/// the latest of all. An alloc's own process uses nothing, and a `before_update` is no replica.
pub(super) fn sizes_by_component(
    sizes: Vec<SizeAdvice>,
    status: Option<&Status>,
) -> Vec<SizeAdvice> {
    let is_given_up = |name: &str, version: u32| {
        let mut components = status.iter().flat_map(|it| &it.components);
        let replicas = components.find(|it| it.name == name).map_or(&[][..], |it| &it.replicas);
        replicas.iter().map(|it| it.version).max().is_some_and(|latest| version > latest)
    };
    let mut latest = std::collections::BTreeMap::new();
    let mut versions: Vec<_> =
        sizes.iter().filter_map(|it| Some((read_group(&it.group)?, it))).collect();
    versions.retain(|((name, version), _)| !is_given_up(name, *version));
    versions.sort_by_key(|(group, it)| (*group, !it.tentative, it.peak));
    for ((component, _), advice) in
        versions.into_iter().filter(|((it, _), _)| !it.contains(['/', '+']))
    {
        let mut advice = advice.clone();
        advice.group = component.into();
        latest.insert(component, advice);
    }
    latest.into_values().collect()
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".into(), |it| it.to_string())
}

impl Overview {
    /// Fails if the service is known to have no such component.
    pub(crate) fn require_component(&self, component: &str) -> Result<()> {
        let components = self.status.iter().flat_map(|it| &it.components);
        let names: Vec<_> = components.filter(|it| !it.alloc).map(|it| it.name.as_str()).collect();
        if !names.is_empty() && !names.contains(&component) {
            let name = &self.report.name;
            bail!("service {name} has no component `{component}`; it has {}", names.join(", "));
        }
        Ok(())
    }

    pub(crate) fn replicas_of(&self, component: &str) -> &[ReplicaStatus] {
        let mut components = self.status.iter().flat_map(|it| &it.components);
        components.find(|it| it.name == component).map_or(&[], |it| &it.replicas)
    }

    fn state(&self) -> String {
        match &self.status {
            Some(status) => status.state.to_string(),
            None if self.master_runs => "RUNNING".into(),
            None => State::Starting.to_string(),
        }
    }

    fn identity(&self) -> Value {
        let ServiceReport { name, user, application, dns_name, ready_replicas, .. } = &self.report;
        json!({
            "name": name,
            "user": user,
            "application": application,
            "dnsName": dns_name,
            "state": self.state(),
            "readyReplicas": ready_replicas,
        })
    }

    fn to_json(&self, status: &Status) -> Result<Value> {
        let mut value = serde_json::to_value(status)?;
        let more = [
            ("masterRunning", json!(self.master_runs)),
            ("waitingFor", json!(self.waits)),
            ("sizing", json!(self.sizing)),
            ("keptFolders", self.folders.iter().map(folder_to_json).collect()),
            ("sizes", self.sizes.iter().map(crate::json::size).collect()),
        ];
        more.into_iter().for_each(|(key, it)| value[key] = it);
        for (key, it) in self.identity().as_object().into_iter().flatten() {
            value[key] = it.clone();
        }
        Ok(value)
    }

    pub(crate) fn print(&self, as_json: bool) -> Result<()> {
        let status = self.status.clone().unwrap_or_default();
        if as_json {
            return print_json(&self.to_json(&status)?);
        }
        let ServiceReport { name, application, dns_name, running, .. } = &self.report;
        let mut lines = vec![match status.revision {
            0 => format!("{name} is {} ({application})", self.state()),
            revision => {
                format!(
                    "{name} is {} at revision {revision} ({application}, {dns_name})",
                    self.state()
                )
            }
        }];
        if *running && !self.master_runs && status.revision > 0 {
            lines.push("its master is being restarted, so this is what it last said".into());
        }
        // A crash loop's cause is its component's last failure, which is shown below.
        let is_shown = |it: &ComponentStatus| {
            it.last_failure.as_ref().is_some_and(|it| status.diagnostics.ends_with(it))
        };
        let diagnostics = Some(&status.diagnostics).filter(|it| !it.is_empty());
        lines.extend(diagnostics.filter(|_| !status.components.iter().any(is_shown)).cloned());
        lines.extend(
            status.rolled_back.iter().map(|it| {
                format!("revision {} was rolled back, because {}", it.revision, it.cause)
            }),
        );
        lines.extend(self.waits.iter().map(|it| format!("waiting: {it}")));
        lines.extend(self.sizes.iter().map(|it| format!("memory: {} {it}", it.group)));
        lines.extend(self.sizing.iter().map(|it| format!("sizing: {it}")));
        lines.extend(status.components.iter().filter_map(|component| {
            let Scaling { min, max, note, .. } = component.scaling.as_ref()?;
            Some(format!(
                "replicas: {} follows CPU use from {min} to {max}; {note}",
                component.name
            ))
        }));
        let decisions = status.decisions.iter();
        lines.extend(decisions.map(|it| format!("at {:.19}: {}", local_time(it.time), it.message)));
        lines.extend(self.folders.iter().map(describe_folder));
        print(printable(lines.join("\n")))?;
        if status.components.is_empty() { Ok(()) } else { print_components(&status) }
    }
}

fn print_components(Status { components, rolled_back, .. }: &Status) -> Result<()> {
    let summary = |it: &ComponentStatus| {
        let waits = Some(it.waits_for.join(", ")).filter(|it| !it.is_empty());
        let note = waits.map(|it| format!("waits for {it}")).or(it.alloc.then(|| "allocs".into()));
        let ready = format!("{}/{}", it.ready, it.desired);
        [it.name.clone(), ready, it.up_to_date.to_string(), note.unwrap_or_default()]
    };
    print("")?;
    print_table(["COMPONENT", "READY", "UP TO DATE", ""], components.iter().map(summary))?;
    let rows = components.iter().flat_map(|component| {
        component.replicas.iter().map(|it| {
            [
                format!("{}-{}", component.name, it.index),
                it.state.to_string(),
                it.version.to_string(),
                it.restarts.to_string(),
                or_dash(it.node.as_ref()),
                format!(
                    "{} {}",
                    it.address.as_deref().unwrap_or_default(),
                    format_ports(&it.ports)
                )
                .trim()
                .into(),
                it.diagnostics.clone(),
            ]
        })
    });
    print("")?;
    print_table(["REPLICA", "STATE", "VERSION", "RESTARTS", "NODE", "PORTS", ""], rows)?;
    let is_new =
        |failure: &&String| rolled_back.as_ref().is_none_or(|it| !it.cause.ends_with(*failure));
    components.iter().try_for_each(|component| {
        let Some(failure) = component.last_failure.as_ref().filter(is_new) else { return Ok(()) };
        let when = component.last_failure_at.map(|it| format!(" (at {:.19})", local_time(it)));
        print(printable(format!("\nlast failure{}: {failure}", when.unwrap_or_default())))
    })
}

pub(crate) fn print_services(services: &[Overview], as_json: bool) -> Result<()> {
    if as_json {
        return print_json(&services.iter().map(Overview::identity).collect());
    }
    let row = |it: &Overview| {
        let ServiceReport { name, user, application, ready_replicas, .. } = &it.report;
        [
            name.clone(),
            user.clone(),
            it.state(),
            ready_replicas.to_string(),
            application.to_string(),
        ]
    };
    print_table(["NAME", "USER", "STATE", "READY", "APPLICATION"], services.iter().map(row))
}

/// For a watch, JSON is one line for each list.
pub(crate) fn print_replicas(replicas: &[Replica], as_json: bool, one_of_many: bool) -> Result<()> {
    if as_json {
        let describe = |it: &Replica| {
            json!({
                "index": it.index,
                "host": it.host,
                "ports": it.ports,
                "component": it.component,
                "service": it.service,
                "user": it.user,
                "dnsName": it.dns_name,
                "labels": it.labels,
                "container": it.container,
            })
        };
        let list: Value = replicas.iter().map(describe).collect();
        return if one_of_many {
            print(crate::output::escape_json(&list.to_string()))
        } else {
            print_json(&list)
        };
    }
    let row = |it: &Replica| {
        [it.dns_name.clone(), it.host.clone(), format_ports(&it.ports), format_labels(&it.labels)]
    };
    print_table(["NAME", "HOST", "PORTS", "LABELS"], replicas.iter().map(row))?;
    if one_of_many { print("") } else { Ok(()) }
}
