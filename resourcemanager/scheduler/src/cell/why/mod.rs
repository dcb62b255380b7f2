//! Why an application waits: the checks that a grant must pass, run again with the counting on.
//!
//! Invariant: an application that has a request gets at least one reason.

mod forecast;
mod limits;
mod nodes;
mod room;

use ryarn_common::{Reason, format_duration};

pub(super) use forecast::estimate;

use super::impossible::{Subject, impossible, needs};
use crate::ledger::{Breach, Count, Group, Ledger};
use crate::table::{AppKey, NodeKey, RequestKey};

/// How many kinds of request are explained, the first in the application's order.
const MAX_KINDS: usize = 4;

pub(super) fn explain(ledger: &Ledger, app: AppKey) -> Vec<Reason> {
    let mut reasons = Vec::new();
    let unanswered = ledger.offers().subscribers.get(&app).map_or(0, |it| it.offers.len() as u64);
    if unanswered > 0 {
        let message = format!(
            "its master has yet to answer {}; an offer expires after {} (`scheduler.offer_expiry`)",
            plural(unanswered, "offer", "offers"),
            format_duration(ledger.config().offer_expiry)
        );
        reasons.push(Reason::new("offers-unanswered", message));
    }
    for request in ledger.branches(app).flat_map(|it| ledger.apps()[it].heads()).take(MAX_KINDS) {
        if unanswered > 0 && ledger.group_of(request).id.is_for_offers() {
            continue;
        }
        let (code, message) = Case::of(ledger, request).reason();
        let reason = Reason::new(code, message);
        if !reasons.contains(&reason) {
            reasons.push(reason);
        }
    }
    reasons
}

pub(super) fn explain_breach(ledger: &Ledger, request: RequestKey, breach: &Breach) -> String {
    Case::of(ledger, request).limit(breach).1
}

/// `lacks the label ssd`, or the like, if a rule of the request's own keeps it off the node.
pub(super) fn broken_rule(ledger: &Ledger, request: RequestKey, node: NodeKey) -> Option<String> {
    let case = Case::of(ledger, request);
    let obstacle = case.broken_label(node).or_else(|| case.unwelcome(node))?;
    Some(case.describe(obstacle, &[node]).trim_start_matches("1 ").into())
}

struct Case<'a> {
    ledger: &'a Ledger,
    request: RequestKey,
    group: &'a Group,
    subject: Subject,
    needs: String,
}

type Finding = (&'static str, String);

fn plural(count: u64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

impl<'a> Case<'a> {
    fn of(ledger: &'a Ledger, request: RequestKey) -> Self {
        let group = ledger.group_of(request);
        let subject = if group.id.master { Subject::Master } else { Subject::Task };
        Self { ledger, request, group, subject, needs: needs(ledger, subject, &group.id.demand) }
    }

    fn reason(&self) -> Finding {
        let (ledger, needs) = (self.ledger, &self.needs);
        if ledger.nodes().open == 0 {
            let cluster = match ledger.nodes().len() as u64 {
                0 if ledger.prospects().any(|(_, count)| count > 0) => {
                    "the cluster has no nodes until a pool starts one; see `ryarn pool list`".into()
                }
                0 => "the cluster has no nodes; start one with `ryarn nodemanager`".into(),
                count => format!(
                    "no nodes take work: the cluster's {} lost, drained, unhealthy or yet to \
                     report; see `ryarn node list`, and undo a drain with `ryarn rmadmin resume NODE`",
                    plural(count, "node is", "nodes are")
                ),
            };
            return ("no-nodes", format!("{needs}, but {cluster}"));
        }
        let count = u64::from(self.group.id.demand.count);
        let breach = || ledger.within_limits(self.request, count, Count::All).err();
        self.never()
            .or_else(|| self.empty_partition())
            .or_else(|| self.outgrown())
            .or_else(|| self.holding())
            .or_else(|| breach().map(|breach| self.limit(&breach)))
            .or_else(|| self.queue_of_masters())
            .or_else(|| self.masters_of_user())
            .unwrap_or_else(|| self.nodes())
    }

    fn never(&self) -> Option<Finding> {
        let app = self.group.app;
        let message = impossible(self.ledger, app, self.subject, &self.group.id.demand)?;
        Some(("impossible", message))
    }

    fn empty_partition(&self) -> Option<Finding> {
        let (ledger, partition) = (self.ledger, self.ledger.partition_of(self.group.app));
        let name = match ledger.partitions()[partition].name.as_str() {
            "" => "''",
            name => name,
        };
        (ledger.pool(partition).open == 0).then(|| {
        let message = format!(
            "{}, but no node there takes work{}; see `ryarn node list`, and put a node there with \
             `ryarn rmadmin update-node NODE --partition {name}`", self.needs, self.guest_room());
        ("empty-partition", message)
    })
    }

    /// Says that the shared partitions, which a task could use too, are of no help.
    fn guest_room(&self) -> &'static str {
        let is_home = self.ledger.apps()[self.group.app].home == self.group.app;
        if !is_home || self.ledger.partitions().shared().next().is_none() {
            ""
        } else if !super::guests::may_be_guest(self.group) {
            ", and shared partitions lend no room to masters, offers or production work"
        } else if self.group.id.demand.count > 1 {
            ", and a gang runs within one partition, but no shared one has idle room for all of it"
        } else {
            ", and no shared partition has idle room for it"
        }
    }

    fn holding(&self) -> Option<Finding> {
        let hold = &self.ledger.holds()[self.ledger.requests()[self.request].holds.first()?];
        let (needs, node) = (&self.needs, &self.ledger.nodes()[hold.node].info.id);
        Some(match hold.until {
            None => (
                "preempting",
                format!("{needs}; containers on {node} are being stopped to make room for it"),
            ),
            Some(_) => (
                "holding-room",
                format!(
                    "{needs}, and no node has that much free; room on {node} is held for it, and \
                     it starts when the containers there have ended"
                ),
            ),
        })
    }

    fn remedy_for_offers(&self) -> String {
        let expiry = format_duration(self.ledger.config().offer_expiry);
        format!("; an offer is answered or expires within {expiry} (`scheduler.offer_expiry`)")
    }

    /// There is room, so it waits for its preferred places or for the policy.
    fn turn(&self) -> Finding {
        let (needs, request) = (&self.needs, &self.ledger.requests()[self.request]);
        let nodes = self.ledger.nodes();
        let mut preferred = request.prefer.iter().flat_map(|place| nodes.at(*place));
        match request.sought_since {
            Some(_) if !preferred.any(|node| nodes[*node].is_open()) => {
                let cause = "the cluster has just started, and the nodes that it prefers may be \
                             about to return";
                ("locality", format!("{needs}; {cause}"))
            }
            Some(_) if !self.ledger.config().locality_wait.is_zero() => {
                let wait = format_duration(self.ledger.config().locality_wait);
                let message = format!(
                    "{needs}; the places that it prefers are full, and it waits up to {wait} for \
                     them (`scheduler.locality_wait`)"
                );
                ("locality", message)
            }
            _ => ("turn", format!("{needs}; there is room, and it waits for its turn")),
        }
    }
}
