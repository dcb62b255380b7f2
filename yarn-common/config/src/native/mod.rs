//! ryarn.toml: reading it, writing it, and saying in its words how two configurations differ.
//!
//! Invariant: what `to_toml` writes, `from_toml` reads back to an equal configuration.

mod entry;
mod fields;
mod pools;
mod queues;
mod section;
mod sections;

use std::collections::BTreeMap;
use std::path::Path;

pub use entry::{Entry, Value};
pub(crate) use entry::{quote, quote_key};
pub use section::Field;
pub(crate) use section::{Section, section};
pub use sections::keys;

use crate::queue::table_name;
use crate::{Config, ConfigError, FILE_NAME, Origin, PoolConfig, QueueConfig};

impl Config {
    /// Reads a ryarn.toml.
    pub fn read_toml(path: &Path) -> Result<Self, ConfigError> {
        Self::from_toml(&crate::read_text(path)?, path)
    }

    /// Reads the text of the ryarn.toml at `path`, to which its relative paths are relative.
    pub fn from_toml(text: &str, path: &Path) -> Result<Self, ConfigError> {
        Self::from_toml_over(text, path, |_| Ok(Self::default()))
    }

    /// The same, but its keys are laid over those that `base` reads from other files. Queues are
    /// not merged, so `base` is told whether the text has its own, and must then leave them out.
    pub fn from_toml_over(
        text: &str,
        path: &Path,
        base: impl FnOnce(bool) -> Result<Self, ConfigError>,
    ) -> Result<Self, ConfigError> {
        let file = path.display().to_string();
        let absolute =
            std::path::absolute(path).map_err(|error| Origin::file(path).error(error))?;
        let document = Entry::parse(text, &file, absolute.parent().unwrap_or(&absolute))?;

        let has_queues = document.table()?.iter().any(|entry| entry.key() == "queues");
        let mut config = base(has_queues)?;
        // This file's warnings come first, since they are likely to be slips.
        let earlier = std::mem::take(&mut config.warnings);
        let Self {
            resourcemanager,
            nodemanager,
            reclamation,
            scheduler,
            access,
            limits,
            tls,
            kerberos,
            pools,
            warnings,
            blockers: _,
            exposures: _,
            harmless: _,
        } = &mut config;
        let is_native = |origin: &Origin| origin.file == FILE_NAME;
        let has_own_tree = has_queues
            || is_native(&scheduler.root.guarantee.origin)
                && is_native(&scheduler.preemption.origin);
        let origins = [
            &mut scheduler.preemption.origin,
            &mut scheduler.count_cpu.origin,
            &mut scheduler.user_prod_share.origin,
            &mut scheduler.max_running_per_user.origin,
        ];
        origins.into_iter().filter(|it| is_native(it)).for_each(|it| it.file.clone_from(&file));
        let partitions = std::mem::take(&mut scheduler.partitions);
        let mut tables = BTreeMap::new();
        for entry in document.table()? {
            match entry.key().as_str() {
                "resourcemanager" => sections::read(resourcemanager, entry.table()?, warnings)?,
                "nodemanager" => sections::read(nodemanager, entry.table()?, warnings)?,
                "reclamation" => sections::read(reclamation, entry.table()?, warnings)?,
                "access" => sections::read(access, entry.table()?, warnings)?,
                "limits" => sections::read(limits, entry.table()?, warnings)?,
                "tls" => sections::read(tls, entry.table()?, warnings)?,
                "kerberos" => sections::read(kerberos, entry.table()?, warnings)?,
                "scheduler" => sections::read(scheduler, entry.table()?, warnings)?,
                "rules" => {
                    let rules = entry.items().iter().map(|rule| queues::read_rule(rule, warnings));
                    scheduler.rules = rules.collect::<Result<_, _>>()?;
                }
                "pools" => *pools = pools::read(entry, warnings)?,
                "queues" => {}
                _ => warnings.push(sections::unknown(entry, &sections::TABLES.map(|it| it.0))),
            }
            if let Some(line) = tables.insert(entry.key(), entry).and_then(|it| it.origin.line) {
                return Err(entry.error(format!("it is already set on line {line}")));
            }
        }
        if has_own_tree {
            scheduler.root = queues::read_tree(tables.get("queues").copied(), &file, warnings)?;
        }
        partitions
            .into_iter()
            .for_each(|(name, it)| _ = scheduler.partitions.entry(name).or_insert(it));
        warnings.extend(earlier);
        let resources = std::mem::take(&mut nodemanager.resources).into_iter();
        nodemanager.resources =
            resources.map(|(name, it)| (name.to_ascii_lowercase(), it)).collect();

        if let Some((table, key, cause)) = config.daemon_fault() {
            let entries = tables.get(table).and_then(|table| table.table().ok());
            let entry = entries.unwrap_or_default().iter().find(|entry| entry.key() == key);
            let unset = Origin::unset(format!("{table}.{key}"), &file);
            return Err(entry.map_or(&unset, |entry| &entry.origin).error(cause));
        }
        config.finish()
    }

    /// A ryarn.toml with the same meaning. It leaves out defaults, and what a queue inherits.
    pub fn to_toml(&self) -> String {
        let plain = Self::default();
        let mut text = String::new();
        write_section(&mut text, "resourcemanager", &plain.resourcemanager, &self.resourcemanager);
        write_section(&mut text, "nodemanager", &plain.nodemanager, &self.nodemanager);
        write_section(&mut text, "reclamation", &plain.reclamation, &self.reclamation);
        write_section(&mut text, "access", &plain.access, &self.access);
        write_section(&mut text, "limits", &plain.limits, &self.limits);
        write_section(&mut text, "tls", &plain.tls, &self.tls);
        write_section(&mut text, "kerberos", &plain.kerberos, &self.kerberos);
        write_section(&mut text, "scheduler", &plain.scheduler, &self.scheduler);
        for (name, pool) in &self.pools {
            // No file may leave `max_nodes` out, even where it is 0.
            let unset = PoolConfig { max_nodes: u32::MAX, ..PoolConfig::default() };
            write_section(&mut text, &format!("pools.{name}"), &unset, pool);
        }
        for rule in &self.scheduler.rules {
            write_table(&mut text, "[rules]", queues::rule_values(&rule.value));
        }
        // Empty tables would clash with those that an operator adds at the file's end.
        if self.scheduler.root != plain.scheduler.root {
            write_queue(&mut text, &QueueConfig::new("root"), &self.scheduler.root);
        }
        text.trim().to_owned() + "\n"
    }

    /// What differs from `old`, one line each, in the keys of ryarn.toml.
    pub fn changes_from(&self, old: &Self) -> Vec<String> {
        let mut lines = changes("resourcemanager", &old.resourcemanager, &self.resourcemanager);
        lines.extend(changes("nodemanager", &old.nodemanager, &self.nodemanager));
        lines.extend(changes("reclamation", &old.reclamation, &self.reclamation));
        lines.extend(changes("access", &old.access, &self.access));
        lines.extend(changes("limits", &old.limits, &self.limits));
        lines.extend(changes("tls", &old.tls, &self.tls));
        lines.extend(changes("kerberos", &old.kerberos, &self.kerberos));
        for (name, pool) in &self.pools {
            match old.pools.get(name) {
                Some(old) => lines.extend(changes(&format!("pool {name}"), old, pool)),
                None => lines.push(format!("pool {name} added")),
            }
        }
        let removed = old.pools.keys().filter(|name| !self.pools.contains_key(*name));
        lines.extend(removed.map(|name| format!("pool {name} removed")));
        let (old, new) = (&old.scheduler, &self.scheduler);
        lines.extend(changes("scheduler", old, new));
        if old.rules != new.rules {
            lines.push("the queue rules changed".into());
        }
        let mut before: BTreeMap<_, _> =
            old.root.with_templates().map(|it| (&it.path, it)).collect();
        for queue in new.root.with_templates() {
            match before.remove(&queue.path) {
                Some(old) => lines.extend(changes(&format!("queue {}", queue.path), old, queue)),
                None => lines.push(format!("queue {} added", queue.path)),
            }
        }
        lines.extend(before.keys().map(|path| format!("queue {path} removed")));
        lines
    }
}

fn changes<S: Section>(name: &str, old: &S, new: &S) -> Vec<String> {
    let lines = new.differences(old).into_iter();
    lines.map(|(key, old, new)| format!("{name}: {key} changed from {old} to {new}")).collect()
}

fn write_table(text: &mut String, name: &str, values: Vec<(&str, String)>) {
    text.push_str(&format!("\n[{name}]\n"));
    text.extend(values.iter().map(|(key, value)| format!("{key} = {value}\n")));
}

fn changed_values<S: Section>(base: &S, section: &S) -> Vec<(&'static str, String)> {
    section.differences(base).into_iter().map(|(key, _, value)| (key, value)).collect()
}

fn write_section<S: Section>(text: &mut String, name: &str, base: &S, section: &S) {
    let values = changed_values(base, section);
    if !values.is_empty() {
        write_table(text, name, values);
    }
}

fn write_queue(text: &mut String, base: &QueueConfig, queue: &QueueConfig) {
    write_table(text, &table_name(&queue.path), changed_values(base, queue));
    for child in queue.beneath() {
        write_queue(text, &queues::inheriting(queue, child.name(), FILE_NAME), child);
    }
}
