//! The last step of every reader: what is refused, or warned of, whichever file said it.

use std::collections::BTreeSet;

use crate::{
    Amount, Config, ConfigError, Creation, QueueConfig, QueueRule, QueueShare, Setting,
    queue_shares,
};

impl Config {
    /// Validates the scheduler's settings, and warns of those that are legal but will surprise.
    pub fn finish(mut self) -> Result<Self, ConfigError> {
        self.scheduler.validate()?;
        let (scheduler, warnings) = (&self.scheduler, &mut self.warnings);
        let root = &scheduler.root;
        if !scheduler.count_cpu.value {
            warnings.push(
                scheduler
                    .count_cpu
                    .origin
                    .says("only memory is counted, so a node may be given more vcores than it has"),
            );
        }
        let trees: Vec<_> = scheduler.partitions.keys().map(|it| root.in_partition(it)).collect();
        let is_funded = |queue: &&QueueConfig| !queue.has_no_guarantee() && !queue.has_no_room();
        let in_partitions: BTreeSet<&str> = trees
            .iter()
            .flat_map(QueueConfig::walk)
            .filter(is_funded)
            .map(|it| &*it.path)
            .collect();
        for (queue, share) in root.walk().zip(queue_shares(root, None)) {
            warnings.extend(held_below_guarantee(queue, &share));
            if queue.max_grace.is_set() && queue.max_grace.value < self.resourcemanager.grace {
                warnings.push(queue.max_grace.origin.says(
                    "it is below `resourcemanager.grace`, which every task may have; lower that too",
                ));
            }
            review_queue(queue, &in_partitions, warnings);
        }
        for (name, origin) in scheduler.checked_partitions()? {
            if !scheduler.partitions.contains_key(name) {
                warnings.push(origin.says(format!(
                    "scheduler.partitions does not list `{name}`, so this counts only once an admin \
                     adds that partition"
                )));
            }
        }
        for Setting { value: rule, origin } in &scheduler.rules {
            warnings.extend(review_rule(rule, root).map(|cause| origin.says(cause)));
        }
        // An inherited setting is reviewed once for each queue that has it.
        let mut seen = BTreeSet::new();
        for findings in [&mut self.blockers, warnings, &mut self.harmless] {
            findings.retain(|finding| seen.insert(finding.clone()));
        }
        Ok(self)
    }
}

fn is_by_weight(queue: &QueueConfig) -> bool {
    queue.guarantee.value.amounts().any(|it| matches!(it, Amount::Weight(_)))
}

fn held_below_guarantee(queue: &QueueConfig, share: &QueueShare) -> Option<String> {
    let (path, guaranteed, most) = (&queue.path, share.guaranteed_percent?, share.maximum_percent?);
    let is_held = guaranteed > most + 1e-6 && most > 0.0 && queue.maximum.is_set();
    (is_held && path != "root" && !is_by_weight(queue)).then(|| {
        let cause =
            format!("`{path}` is guaranteed {guaranteed}% of the cluster but held to {most}%");
        queue.maximum.origin.says(cause)
    })
}

/// Why a rule leads to no queue.
fn review_rule(rule: &QueueRule, root: &QueueConfig) -> Option<String> {
    let queue = rule.queue.as_ref()?;
    match queue.split_once(".%") {
        None if rule.create == Creation::Nothing
            && !queue.starts_with('%')
            && !root.resolve(queue).is_some_and(QueueConfig::is_leaf) =>
        {
            Some(format!("`{queue}` is not a queue that takes applications"))
        }
        Some((parent, _))
            if rule.create != Creation::Path
                && !parent.starts_with('%')
                && root.resolve(parent).is_none_or(QueueConfig::is_leaf) =>
        {
            Some(format!("`{parent}` is not a queue that holds queues"))
        }
        _ => None,
    }
}

/// `in_partitions` has the queues with a guarantee in a named partition, which may need no other.
fn review_queue(queue: &QueueConfig, in_partitions: &BTreeSet<&str>, warnings: &mut Vec<String>) {
    let path = &queue.path;
    let runs_elsewhere = in_partitions.contains(path.as_str());
    let no_guarantee = queue.has_no_guarantee() && !runs_elsewhere;
    let closed = [
        (queue.has_no_room() && !runs_elsewhere, &queue.maximum.origin),
        (queue.max_applications.value == Some(0), &queue.max_applications.origin),
        (queue.max_running_applications.value == Some(0), &queue.max_running_applications.origin),
    ];
    for (_, origin) in closed.iter().filter(|(closed, _)| *closed) {
        warnings.push(origin.says(format!("it comes to 0, so nothing can run in `{path}`")));
    }
    if queue.is_leaf() && no_guarantee && queue.user_limit_factor.value.is_some() {
        let cause =
            format!("a user's limit in `{path}` is a multiple of its guarantee, which is 0");
        warnings.push(queue.user_limit_factor.origin.says(cause));
    }
    let over = queue.minimum.value.named.iter().any(|(name, least)| {
        matches!((least, queue.maximum.value.get(name)),
            (Amount::Exactly(least), Some(Amount::Exactly(most))) if *least > most)
    });
    if over {
        warnings.push(queue.minimum.origin.says("it is above the queue's maximum, which wins"));
    }
    if !queue.minimum.value.is_empty() && !is_by_weight(queue) {
        warnings.push(queue.minimum.origin.says("no effect unless the guarantee is a weight"));
    }
}
