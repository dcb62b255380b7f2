//! What could never be granted, and the words for it.
//!
//! Invariant: nothing is called impossible while the cluster has no nodes, or for want of a label
//! or a place that no node has, since the nodes may be yet to come.

use crate::amounts::{Amounts, GPU, MAX_NAMED_RESOURCES, MEMORY, SLOTS};
use crate::ledger::{Demand, Ledger, Node};
use crate::placement::capacity;
use crate::table::{AppKey, PartitionKey};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Subject {
    Master,
    Task,
}

/// ` in partition gpu` or the like; nothing on a cluster without partitions.
pub(super) fn place_of(ledger: &Ledger, partition: PartitionKey) -> String {
    match ledger.partitions().exist() {
        true => format!(" in {}", ledger.partitions().describe(partition)),
        false => String::new(),
    }
}

/// `its master needs 1 GiB, 1 vcore`, or the like for tasks.
pub(super) fn needs(ledger: &Ledger, subject: Subject, demand: &Demand) -> String {
    let size = &ledger.classes()[demand.class].resources;
    let place = place_of(ledger, ledger.partition_for(demand));
    match (subject, demand.count) {
        (Subject::Master, _) => format!("its master needs {size}{place}"),
        (Subject::Task, 1) => format!("a task needs {size}{place}"),
        (Subject::Task, count) => {
            format!("a gang needs {count} containers of {size} at once{place}")
        }
    }
}

/// Why no amount of waiting would get an application this demand.
pub(super) fn impossible(
    ledger: &Ledger,
    app: AppKey,
    subject: Subject,
    demand: &Demand,
) -> Option<String> {
    let cause = closed_partition(ledger, app, subject, demand).or_else(|| {
        (ledger.nodes().len() > 0).then_some(())?;
        over_a_limit(ledger, app, subject, demand)
            .or_else(|| too_large_for_nodes(ledger, app, subject, demand))
    })?;
    Some(format!("{}, but {cause}", needs(ledger, subject, demand)))
}

/// Whether a demand is of the kind that shared partitions take as guests, and there is one.
fn may_be_guest(ledger: &Ledger, subject: Subject, demand: &Demand) -> bool {
    subject == Subject::Task
        && ledger.partition_for(demand) == PartitionKey::DEFAULT
        && ledger.partitions().shared().next().is_some()
}

/// Why the application's queue gets nothing in the demand's partition, whichever nodes come.
fn closed_partition(
    ledger: &Ledger,
    app: AppKey,
    subject: Subject,
    demand: &Demand,
) -> Option<String> {
    let (partitions, queues, class) =
        (ledger.partitions(), ledger.queues(), &ledger.classes()[demand.class]);
    // An unmanaged master has no size, and runs in no partition.
    if !partitions.exist() || class.amounts[MEMORY] == 0 || may_be_guest(ledger, subject, demand) {
        return None;
    }
    if let Some(other) = partitions.wanted_by(&class.labels).find(|it| *it != class.partition) {
        return Some(format!(
            "it asks for {} too, and a node is in only one; name one of them",
            partitions.describe(other)
        ));
    }
    let leaf = queues.counterpart(ledger.apps()[app].queue, class.partition);
    let (config, name) = (&queues[leaf].config, &partitions[class.partition].name);
    let is_named = class.partition != PartitionKey::DEFAULT;
    let remedy = match is_named {
        true => "use another queue, or ask an operator for a share of it",
        false => "name a partition in a constraint or a label expression, or use another queue",
    };
    if is_named && !config.may_use(name) {
        return Some(format!(
            "queue {} may not use that partition ({}); {remedy}",
            config.path, config.partitions.origin
        ));
    }
    if let Some(closed) =
        queues.upwards(leaf).map(|it| &queues[it].config).find(|it| it.has_no_room())
    {
        return Some(format!(
            "the maximum of queue {} there is 0 ({}); {remedy}",
            closed.path, closed.maximum.origin
        ));
    }
    let is_bound = is_named && config.user_limit_factor.value.is_some();
    (is_bound && config.has_no_guarantee()).then(|| {
        format!("queue {} is guaranteed none of that partition ({}), and a user may hold only a multiple of the guarantee; {remedy}", config.path, config.guarantee.origin)
    })
}

/// How a user gets past their share of prod.
pub(super) const PROD_SHARE_REMEDY: &str =
    "use the batch band, which has no such limit, or have an admin submit it";

/// Why a user's share of prod would not hold the master and these tasks, with every node at work.
pub(super) fn over_prod_share(
    ledger: &Ledger,
    app: AppKey,
    tasks: Option<&Demand>,
) -> Option<String> {
    let app = &ledger.apps()[app];
    let fraction = ledger.prod_fraction(app).filter(|_| ledger.nodes().len() > 0)?;
    let partition = ledger.partition_for(tasks.unwrap_or(&app.master_demand));
    let nodes = ledger.nodes().iter().filter(|(_, node)| node.partition == partition);
    let all = nodes.fold(Amounts::ZERO, |sum, (_, node)| sum + node.capacity);
    let prospects = ledger.prospects().filter(|(node, _)| node.partition == partition);
    let all = prospects.fold(all, |sum, (node, count)| sum + node.capacity.times(count));
    let branch = ledger.branch(app.home, partition).map(|it| &ledger.apps()[it]);
    let allowed = all.scaled(fraction).most(&branch.map_or(Amounts::ZERO, |it| it.prod_earned));
    let wanted =
        tasks.map_or(Amounts::ZERO, |it| ledger.amounts_of(it)) + ledger.master_in(app, partition);
    let whole = if ledger.partitions().exist() { "partition" } else { "cluster" };
    let at = wanted.less(&allowed).columns().find(|at| all[*at] > 0)?;
    let (needs, beside) = match tasks {
        Some(tasks) => (needs(ledger, Subject::Task, tasks), ", its master included"),
        None => (needs(ledger, Subject::Master, &app.master_demand), ""),
    };
    Some(format!(
        "{needs}, but one user's production work may hold only {} of the {whole}'s {}{beside}, a \
         share of {fraction} ({}); ask for less, {PROD_SHARE_REMEDY}",
        ledger.columns().show(&allowed, at),
        ledger.columns().show(&all, at),
        ledger.config().user_prod_share.origin
    ))
}

fn over_a_limit(ledger: &Ledger, app: AppKey, subject: Subject, demand: &Demand) -> Option<String> {
    let (app, queues) = (&ledger.apps()[app], ledger.queues());
    let size = &ledger.classes()[demand.class].amounts;
    let master = match subject {
        Subject::Master => Amounts::ZERO,
        Subject::Task => ledger.master_in(app, ledger.partition_for(demand)),
    };
    let leaf = queues.counterpart(app.queue, ledger.partition_for(demand));
    for key in queues.upwards(leaf) {
        let config = &queues[key].config;
        let (path, largest, maximum) = (&config.path, &config.largest_container, &config.maximum);
        if !largest.value.is_empty() && (key == leaf || queues[key].parent.is_none()) {
            let allowed = ledger.absolute(&largest.value);
            if let Some(at) = size.less(&allowed).columns().next() {
                return Some(format!(
                    "the largest container that queue {path} allows has {} ({}); ask for less",
                    ledger.columns().show(&allowed, at),
                    largest.origin
                ));
            }
        }
        if maximum.value.named.is_empty() || may_be_guest(ledger, subject, demand) {
            continue;
        }
        let allowed = ledger.uncounted_unlimited(ledger.absolute(&maximum.value));
        if let Some(at) = size.times(demand.count.into()).excess(&master, &allowed).columns().next()
        {
            let show = |amounts| ledger.columns().show(amounts, at);
            let beside = format!(", of which its master takes {}", show(&master));
            return Some(format!(
                "queue {path} may never hold more than {} ({}){}; ask for less, or use another queue",
                show(&allowed),
                maximum.origin,
                if master[at] > 0 { &beside } else { "" },
            ));
        }
    }
    None
}

fn too_large_for_nodes(
    ledger: &Ledger,
    app: AppKey,
    subject: Subject,
    demand: &Demand,
) -> Option<String> {
    let (class, count) = (&ledger.classes()[demand.class], u64::from(demand.count));
    let master_class = ledger.apps()[app].master_demand.class;
    let master = &ledger.classes()[master_class];
    let alone = capacity::count(ledger, demand, count, |_, node| node.capacity);
    let (more, lost_to_master) = capacity::on_prospects(ledger, app, demand);
    let with_master_on_prospect = lost_to_master.map(|lost| alone + more - lost);
    let beside = match subject {
        Subject::Task if master.nodes.len() == 0 => with_master_on_prospect.unwrap_or(alone + more),
        Subject::Task if alone + more >= count => {
            let on_a_node = capacity::beside_master(ledger, demand, master_class) + more;
            on_a_node.max(with_master_on_prospect.unwrap_or(0))
        }
        _ => alone + more,
    };
    if beside >= count {
        return None;
    }
    let is_host = |node: &Node| {
        ledger.partitions()[node.partition].is_shared
            && class.amounts.fits_in(&node.capacity)
            && class.labels.iter().all(|rule| node.meets(rule))
    };
    if may_be_guest(ledger, subject, demand) && ledger.nodes().iter().any(|(_, it)| is_host(it)) {
        return None;
    }
    let only = demand.rules.as_ref().map_or(&[][..], |rules| &rules.only);
    let wanted = |node: &&Node| class.labels_match(node) && (only.is_empty() || node.is_in(only));
    let prospects: Vec<_> = ledger.prospects().filter(|it| it.1 > 0).map(|it| it.0).collect();
    let all = ledger.nodes().iter().map(|(_, node)| node).chain(&prospects);
    let nodes: Vec<&Node> = all.filter(wanted).collect();
    let alone = alone + more;
    let most = Amounts::from_fn(|at| nodes.iter().map(|it| it.capacity[at]).max().unwrap_or(0));
    let is_some = nodes.len() < ledger.nodes().len() + prospects.len();
    let which = if is_some { " that meets its constraints" } else { "" };
    let remedy = "ask for less, or add a larger node";
    Some(match (alone, beside) {
        _ if nodes.is_empty() => return None,
        (0, _) => {
            let offer_cores = |node: &&Node| node.info.capacity.whole_cores() > 0;
            if class.resources.whole_cores() > 0 && !nodes.iter().any(offer_cores) {
                return Some(format!(
                    "no node{which} offers whole cores; have an operator start one with \
                     `--resource whole-cores=N`, and see `ryarn node list` for its warnings"
                ));
            }
            let lack = match ledger.columns().uncounted(&class.resources) {
                Some(name) if ledger.columns().is_full() => format!(
                    "the cluster counts only {MAX_NAMED_RESOURCES} named resources besides `gpu`, and not `{name}`"
                ),
                Some(name) => format!("none offers `{name}`"),
                None => match class.amounts.less(&most).columns().find(|at| *at != SLOTS) {
                    Some(GPU) if most[GPU] == 0 => "none offers `gpu`".into(),
                    Some(at) => format!("the largest has {}", ledger.columns().show(&most, at)),
                    None => "none has enough of all of that".into(),
                },
            };
            format!("no node{which} could ever hold it: {lack}; {remedy}")
        }
        (_, 0) if count == 1 => {
            let short = class.amounts.excess(&master.amounts, &most).columns().next();
            format!(
                "no node{which} could ever hold it beside its own master, which takes {}: the \
                 largest has {}; give the master less (such as `ryarn submit --vcores 0`), {remedy}",
                master.resources,
                ledger.columns().show(&most, short.unwrap_or_default())
            )
        }
        _ => format!(
            "the whole cluster could never hold more than {beside} of them{}; ask for fewer or \
             smaller ones, or add nodes",
            if beside < alone { " beside their master" } else { "" }
        ),
    })
}
