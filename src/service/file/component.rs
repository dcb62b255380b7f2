//! `[components.NAME]` and `[allocs.NAME]`.

use std::time::Duration;

use ryarn_client::{
    AutoSize, Band, Constraint, Domain, LaunchSpec, Network, Ports, Program, Resources, Size,
    Vcores, gib,
};
use ryarn_common::ports::check_ports;
use ryarn_config::{Entry, Value};
use ryarn_service::{CHECK_PORT, Check, Component, Method, Policy};

use super::state;
use super::table::{Result, Table, dns_label, verbatim};

const ROOM_KEYS: [&str; 8] =
    ["whole_cores", "disk", "resources", "priority", "constraints", "spread", "lend", "borrow"];
const SHARED_KEYS: [&str; 4] = ["replicas", "memory", "vcores", "update"];
const PROGRAM_KEYS: [&str; 20] = [
    "command",
    "image",
    "entrypoint",
    "user",
    "network",
    "secrets",
    "volumes",
    "before_update",
    "ports",
    "env",
    "labels",
    "files",
    "archives",
    "root",
    "alloc",
    "depends_on",
    "readiness",
    "liveness",
    "stop_delay",
    "grace",
];
const POLICY_KEYS: [&str; 6] =
    ["max_unavailable", "min_ready", "ready_within", "max_failures", "max_surge", "canaries"];
const MIN_INTERVAL: Duration = Duration::from_millis(10);

pub(super) fn table_of<'a>(entry: &'a Entry<'a>, is_alloc: bool) -> Result<Table<'a>> {
    let program = if is_alloc { &[][..] } else { &PROGRAM_KEYS };
    Table::of(entry, &[program, &SHARED_KEYS, &ROOM_KEYS].concat())
}

/// `tag` names the component among all its user's, and `base` has what the whole service sets.
pub(super) fn read_alloc(table: &Table, tag: &str, base: &Component) -> Result<Component> {
    let mut alloc = Component::default();
    alloc.template.shape.band = base.template.shape.band;
    read_room(table, tag, &mut alloc, true)?;
    // Two allocs cannot have one name, so there is no surge.
    alloc.update = read_policy(table, &POLICY_KEYS[..4])?;
    Ok(alloc)
}

pub(super) fn read_component(
    table: &Table,
    service: &str,
    tag: &str,
    base: &Component,
    has_image: bool,
) -> Result<Component> {
    let mut component = base.clone();
    if let Some(entry) = table.get("alloc") {
        let (owner, alloc) = entry.text()?.split_once('/').unwrap_or((service, entry.text()?));
        let set = format!("{}/{}", dns_label(entry, owner)?, dns_label(entry, alloc)?);
        component.template.inside = Some(set);
        if let Some(entry) = ROOM_KEYS.iter().find_map(|key| table.get(key)) {
            return Err(entry.error("a replica in an alloc has the alloc's; set it there"));
        }
    }
    read_room(table, tag, &mut component, false)?;
    component.update = read_policy(table, &POLICY_KEYS)?;
    table.fill("stop_delay", &mut component.stop_delay)?;
    let names = table.items("depends_on").iter().map(|it| dns_label(it, it.text()?));
    component.depends_on = names.collect::<Result<_>>()?;

    let template = &mut component.template;
    template.shape.grace = table.read("grace")?;
    let mut launch = LaunchSpec::default();
    match table.get("command") {
        Some(entry) => {
            let mut words = read_command(entry)?;
            launch = LaunchSpec::new(Program::Command(words.remove(0)), words);
            launch.check().map_err(|cause| entry.error(cause))?;
        }
        // The image's own takes its place.
        None if has_image => launch.program = Program::Ryarn,
        None => {
            return Err(table
                .origin
                .error("it has no command; add one, such as command = \"./serve\""));
        }
    }
    template.before_update = table.get("before_update").map(read_command).transpose()?;
    (launch.network, launch.secrets) = (template.launch.network, template.launch.secrets.clone());
    launch.env = std::mem::take(&mut template.launch.env);
    table.add_env(&mut launch.env)?;
    launch.check().map_err(|cause| table.origin_of("env").error(cause))?;
    launch.ports = table.get("ports").map(read_ports).transpose()?.unwrap_or_default();
    table.add_labels(&mut template.labels)?;
    let check =
        |key, seconds| table.get(key).map(|it| read_check(it, &launch.ports, seconds)).transpose();
    (template.readiness, template.liveness) = (check("readiness", 1)?, check("liveness", 5)?);
    template.launch = launch;
    state::read_surroundings(table, &mut template.launch)?;
    if template.inside.is_some() && template.launch.network != Network::Host {
        return Err(table
            .origin_of("alloc")
            .error("a replica in an alloc has no address of its own; set network = \"host\""));
    }
    Ok(component)
}

fn read_room(table: &Table, tag: &str, component: &mut Component, is_alloc: bool) -> Result<()> {
    super::replicas::read(table, component)?;
    let (is_inside, shape) = (component.template.inside.is_some(), &mut component.template.shape);
    if is_inside {
        shape.band = None;
    } else {
        shape.resources = Resources::new(gib(1), Vcores::cores(1));
    }
    let size = &mut shape.resources;
    match table.get("memory").filter(|it| it.text().is_ok_and(AutoSize::is_named_by)) {
        Some(entry) if is_inside || is_alloc => {
            return Err(entry.error("an alloc and the replicas in it cannot be auto; give a size"));
        }
        Some(_) => shape.auto.memory = true,
        None => table.fill("memory", &mut size.memory)?,
    }
    if size.memory.mib() == 0 && !(is_inside && size.memory == Size::ZERO) {
        let cause = format!("no process can start in {}; ask for at least 1M", size.memory);
        return Err(table.origin_of("memory").error(cause));
    }
    table.fill("vcores", &mut size.vcores)?;
    table.fill("disk", &mut size.disk)?;
    for entry in table.get("resources").map_or(Ok(&[][..]), Entry::table)? {
        let name = entry.name.trim().to_ascii_lowercase();
        if ["memory", "vcores", "disk"].contains(&name.as_str()) || !Constraint::is_word(&name) {
            return Err(entry.error("this is for named resources, such as { gpu = 1 }"));
        }
        if name == Resources::GPU {
            let thousandths =
                ryarn_common::parse_gpus(entry.text()?).map_err(|it| entry.error(it))?;
            *size = std::mem::take(size).with_milli_gpus(thousandths);
            continue;
        }
        let amount: u32 = ryarn_config::Field::read(entry)?;
        *size = std::mem::take(size).with(&name, amount.into());
    }
    if let Some(entry) = table.get("whole_cores") {
        let count: u32 = ryarn_config::Field::read(entry)?;
        if count == 0 || table.get("vcores").is_some() {
            return Err(
                entry.error("it takes the place of vcores; give one of the two, and at least 1")
            );
        }
        *size = std::mem::take(size).with_whole_cores(count);
    }
    shape.band = read_band(table)?.or(shape.band);
    shape.no_lending = table.read::<bool>("lend")? == Some(false);
    shape.no_borrowing = table.read::<bool>("borrow")? == Some(false);
    for entry in table.items("constraints") {
        let rules = Constraint::parse_list(entry.text()?).map_err(|error| entry.error(error))?;
        shape.placement.constraints.extend(rules);
    }
    shape.placement.tags.push(tag.into());
    if let Some(entry) = table.get("spread") {
        let domain: Domain = entry.text()?.parse().map_err(|error| entry.error(error))?;
        let apart = Constraint::Affinity { domain, tag: Some(tag.into()), negated: true };
        shape.placement.constraints.push(apart);
    }
    Ok(())
}

pub(super) fn read_band(table: &Table) -> Result<Option<Band>> {
    table.get("priority").map(|it| it.text()?.parse().map_err(|error| it.error(error))).transpose()
}

fn read_policy(table: &Table, keys: &[&str]) -> Result<Policy> {
    let mut policy = Policy::default();
    let Some(entry) = table.get("update") else { return Ok(policy) };
    let table = Table::of(entry, keys)?;
    table.fill("max_unavailable", &mut policy.max_unavailable)?;
    table.fill("max_surge", &mut policy.max_surge)?;
    table.fill("canaries", &mut policy.canaries)?;
    table.fill("min_ready", &mut policy.min_ready)?;
    table.fill_positive("max_failures", &mut policy.max_failures)?;
    table.fill_positive("ready_within", &mut policy.ready_within)?;
    if policy.max_unavailable == 0 && policy.max_surge == 0 {
        let or_surge = if keys.contains(&"max_surge") { ", or set max_surge = 1" } else { "" };
        let cause = format!("with 0, no replica could ever be replaced; raise it{or_surge}");
        return Err(table.origin_of("max_unavailable").error(cause));
    }
    Ok(policy)
}

/// A string goes to the shell, and a list does not. It is never empty.
fn read_command(entry: &Entry) -> Result<Vec<String>> {
    let words = match &entry.value {
        Value::List(words) => words.iter().map(verbatim).collect::<Result<_>>()?,
        Value::Text(_) | Value::Table(_) => match entry.text()? {
            "" => Vec::new(),
            script => ["/bin/sh", "-c", script].map(String::from).into(),
        },
    };
    let is_empty = words.first().is_none_or(|program| program.trim().is_empty());
    if is_empty { Err(entry.error("it is empty; name a program to run")) } else { Ok(words) }
}

/// `["http", "admin=9000"]`, or `{ http = "any", admin = 9000 }`.
fn read_ports(list: &Entry) -> Result<Ports> {
    let mut ports = Ports::new();
    for entry in list.table().unwrap_or(list.items()) {
        let (name, number) = match list.value {
            Value::Table(_) => (entry.name.as_str(), entry.text()?),
            Value::Text(_) | Value::List(_) => {
                entry.text()?.split_once(['=', ':']).unwrap_or((entry.text()?, "any"))
            }
        };
        if name.trim().parse::<u32>().is_ok() {
            return Err(entry.error(format!("a port needs a name; write \"http={}\"", name.trim())));
        }
        let (name, number) = (dns_label(entry, name)?, number.trim());
        let fixed = || number.parse().map(std::num::NonZeroU16::get);
        let number =
            if number.eq_ignore_ascii_case("any") { Ok(0) } else { fixed() }.map_err(|_| {
                entry.error(format!("`{number}` is not a port; write one from 1 to 60999"))
            })?;
        if name.replace('_', "-") == CHECK_PORT {
            return Err(entry.error(format!("the name {name} is ryarn's own; choose another")));
        }
        if ports.insert(name.clone(), number).is_some() {
            return Err(entry.error(format!("the port {name} is named twice; rename one")));
        }
        check_ports(&ports).map_err(|cause| entry.error(cause))?;
    }
    Ok(ports)
}

fn read_check(entry: &Entry, ports: &Ports, interval_seconds: u64) -> Result<Check> {
    let table =
        Table::of(entry, &["http", "tcp", "command", "port", "interval", "timeout", "failures"])?;
    let port = |named: Option<&Entry>| {
        let known = ports.keys().map(String::as_str).collect::<Vec<_>>().join(", ");
        match named.map(|it| it.text().map(str::to_ascii_lowercase)).transpose()? {
            Some(name) if ports.contains_key(&name) => Ok(name),
            _ if ports.is_empty() => {
                Err(entry.error("the component has no port to check; add ports = [\"http\"]"))
            }
            None if ports.len() == 1 => Ok(known),
            None => Err(entry.error(format!("say which port to check with `port`: {known}"))),
            Some(name) => Err(named
                .unwrap_or(entry)
                .error(format!("there is no port `{name}`; it has {known}"))),
        }
    };
    let method = match ["http", "tcp", "command"].map(|key| table.get(key)) {
        [Some(http), None, None] => {
            let path = http.text()?;
            if !path.starts_with('/') || !path.bytes().all(|it| it.is_ascii_graphic()) {
                return Err(http.error("write a path such as \"/health\", with %20 for a space"));
            }
            Method::Http { port: port(table.get("port"))?, path: path.into() }
        }
        [None, Some(tcp), None] if tcp.text()? == "true" => {
            Method::Tcp { port: port(table.get("port"))? }
        }
        [None, Some(tcp), None] if table.get("port").is_none() => {
            Method::Tcp { port: port(Some(tcp))? }
        }
        [None, None, Some(command)] if table.get("port").is_none() => {
            Method::Command(read_command(command)?)
        }
        _ => {
            return Err(entry.error(
                "write one of { http = \"/path\", port = \"NAME\" }, { tcp = \"NAME\" } and \
                 { command = \"…\" }",
            ));
        }
    };
    let (interval, timeout) = (Duration::from_secs(interval_seconds), Duration::from_secs(5));
    let mut check = Check { method, interval, timeout, failures: 3 };
    table.fill("interval", &mut check.interval)?;
    if check.interval < MIN_INTERVAL {
        return Err(table.origin_of("interval").error("it must be at least 10ms"));
    }
    table.fill_positive("timeout", &mut check.timeout)?;
    table.fill_positive("failures", &mut check.failures)?;
    Ok(check)
}
