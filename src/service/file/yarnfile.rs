//! Reads the JSON of Hadoop's YARN Service as the service file that means the same.
//!
//! Invariant: a key is translated, is known to change nothing, or is refused by its name.

use std::path::Path;
use std::time::Duration;

use ryarn_config::{Entry, Origin};
use serde_json::Value as Json;

use super::json_node::Node;
use super::table::Result;

/// What a component takes from the service, unless it has its own.
const INHERITED: [&str; 4] = ["artifact", "launch_command", "number_of_containers", "resource"];
/// These describe a service to people, or come with one that YARN has saved.
const NO_EFFECT: [&str; 9] = [
    "version",
    "description",
    "quicklinks",
    "id",
    "uri",
    "state",
    "launch_time",
    "containers",
    "number_of_running_containers",
];
/// YARN's placeholders that differ between clusters or replicas, and what a shell has for them.
const PLACEHOLDERS: [(&str, &str); 5] = [
    ("${SERVICE_NAME}.${USER}.${DOMAIN}", "${RYARN_SERVICE_DOMAIN}"),
    ("${COMPONENT_INSTANCE_NAME}", "${RYARN_COMPONENT}-${RYARN_TASK_INDEX}"),
    ("${COMPONENT_ID}", "${RYARN_TASK_INDEX}"),
    ("${CONTAINER_ID}", "${RYARN_CONTAINER_ID}"),
    ("${USER}", "${RYARN_USER}"),
];
const UNKNOWN_PLACEHOLDERS: [&str; 7] = [
    "${DOMAIN}",
    "${CLUSTER_FS_",
    "${SERVICE_HDFS_DIR}",
    "${SERVICE_ZK_PATH}",
    "{{",
    "_HOST}",
    "_IP}",
];
const RUNTIME: &str = "YARN_CONTAINER_RUNTIME_";
const USES_ENTRYPOINT: &str = "YARN_CONTAINER_RUNTIME_DOCKER_RUN_OVERRIDE_DISABLE";

/// Returns the service, and its lifetime.
pub(super) fn translate<'f>(
    text: &str,
    path: &Path,
    folder: &'f Path,
) -> Result<(Entry<'f>, Option<Duration>)> {
    let json: Json = serde_json::from_str(text).map_err(|error| {
        Origin::at("", path.display().to_string(), error.line() as u32)
            .error(format!("it is not JSON: {error}"))
    })?;
    let top = Node { json: &json, origin: Origin::file(path), folder };
    top.allow(
        &[
            &["name", "queue", "lifetime", "labels", "components", "configuration"][..],
            &INHERITED,
            &NO_EFFECT,
        ]
        .concat(),
    )?;
    let service = top.get("name").text()?.to_ascii_lowercase();
    let mut entries = Vec::new();
    for key in ["name", "queue"] {
        entries.extend(top.get(key).copy(key)?);
    }
    let labels =
        top.get("labels").fields().map(|(key, it)| it.copy(key)).collect::<Result<Vec<_>>>()?;
    entries.push(top.get("labels").table("labels", labels.into_iter().flatten().collect()));
    let components = top.get("components").items().map(|it| component(&top, &it, &service));
    entries.push(top.get("components").table("components", components.collect::<Result<_>>()?));
    let lifetime = top.get("lifetime");
    let seconds = Some(lifetime.text()?).filter(|it| !it.is_empty()).map(|it| it.parse::<i32>());
    let seconds =
        seconds.transpose().map_err(|_| lifetime.error("write a number of seconds, or -1"))?;
    Ok((
        top.table("", entries),
        seconds.filter(|it| *it > 0).map(|it| Duration::from_secs(it as u64)),
    ))
}

fn component<'f>(top: &Node<'_, 'f>, own: &Node<'_, 'f>, service: &str) -> Result<Entry<'f>> {
    let keys = [
        "name",
        "dependencies",
        "configuration",
        "readiness_check",
        "placement_policy",
        "restart_policy",
    ];
    own.allow(&[&keys[..], &INHERITED, &NO_EFFECT].concat())?;
    let [artifact, command, count, resource] = INHERITED
        .map(|key| Some(own.get(key)).filter(Node::is_set).unwrap_or_else(|| top.get(key)));
    let (name, restarts) = (own.get("name").text()?, own.get("restart_policy"));
    if !matches!(restarts.word()?.as_str(), "" | "ALWAYS") {
        return Err(restarts.error(
            "a service's replicas are always restarted; run work that ends with `ryarn run`",
        ));
    }
    let mut entries = size(&resource)?;
    entries.extend(count.copy("replicas")?);
    let needs = own
        .get("dependencies")
        .items()
        .map(|it| Ok(it.text_entry("", it.text()?)))
        .collect::<Result<_>>()?;
    entries.push(own.get("dependencies").list("depends_on", needs));
    entries.extend(readiness(&own.get("readiness_check"))?);
    entries.extend(placement(&own.get("placement_policy"), &name)?);

    let mut launch = Launch {
        service,
        component: &name,
        env: Vec::new(),
        files: Vec::new(),
        archives: Vec::new(),
        uses_entrypoint: false,
    };
    [top, own].iter().try_for_each(|it| launch.configure(&it.get("configuration")))?;
    entries.extend(launch.artifact(&artifact)?);
    if command.is_set() {
        entries.push(launch.command(&command)?);
    }
    entries.extend([
        own.table("env", launch.env),
        own.list("files", launch.files),
        own.list("archives", launch.archives),
    ]);
    Ok(own.table(&name, entries))
}

fn size<'f>(resource: &Node<'_, 'f>) -> Result<Vec<Entry<'f>>> {
    resource.allow(&["cpus", "memory", "additional"])?;
    let (mut entries, memory) =
        (Vec::from_iter(resource.get("cpus").copy("vcores")?), resource.get("memory"));
    if memory.is_set() {
        entries.push(memory.text_entry("memory", memory.text()? + "M"));
    }
    let mut named = Vec::new();
    for (key, amount) in resource.get("additional").fields() {
        amount.allow(&["value"])?;
        named.extend(amount.get("value").copy(key.trim_start_matches("yarn.io/"))?);
    }
    entries.push(resource.table("resources", named));
    Ok(entries)
}

/// What a component's `configuration` and the service's add up to.
struct Launch<'n, 'f> {
    service: &'n str,
    component: &'n str,
    env: Vec<Entry<'f>>,
    files: Vec<Entry<'f>>,
    archives: Vec<Entry<'f>>,
    uses_entrypoint: bool,
}

impl<'f> Launch<'_, 'f> {
    fn configure(&mut self, configuration: &Node<'_, 'f>) -> Result<()> {
        configuration.allow(&["env", "files", "properties"])?;
        for (key, value) in configuration.get("properties").fields() {
            if (key, value.text()?.as_str()) != ("docker.network", "host") {
                return Err(
                    value.error("ryarn has no such property; remove it, or write a service file")
                );
            }
        }
        for (key, value) in configuration.get("env").fields() {
            match key {
                USES_ENTRYPOINT => self.uses_entrypoint = value.word()? == "TRUE",
                _ if key.starts_with(RUNTIME) => {
                    return Err(value.error("a service cannot have it; remove it"));
                }
                _ => self.env.push(value.text_entry(key, self.expand(&value, false)?)),
            }
        }
        for file in configuration.get("files").items() {
            file.allow(&["type", "src_file", "dest_file", "visibility", "properties"])?;
            let (kind, target) = (file.get("type"), file.get("dest_file"));
            let list = match kind.word().unwrap_or_default().as_str() {
                "STATIC" => &mut self.files,
                "ARCHIVE" => &mut self.archives,
                _ => {
                    return Err(
                        kind.error("ryarn fills in no templates; ship the finished file as STATIC")
                    );
                }
            };
            if target.text()?.starts_with('/') {
                return Err(
                    target.error("a file goes in the folder `resources`; give a relative name")
                );
            }
            let source = file.get("src_file").text()?;
            let name = Some(target.text()?).filter(|it| !it.is_empty());
            let name = name.unwrap_or_else(|| source.rsplit('/').next().unwrap_or_default().into());
            list.push(file.get("src_file").text_entry("", format!("{source}#resources/{name}")));
        }
        Ok(())
    }

    /// Returns the image, if it is one.
    fn artifact(&mut self, artifact: &Node<'_, 'f>) -> Result<Option<Entry<'f>>> {
        artifact.allow(&["id", "type", "uri"])?;
        let (id, kind) = (artifact.get("id"), artifact.get("type"));
        match kind.word()?.as_str() {
            _ if !id.is_set() => Ok(None),
            "" | "DOCKER" => id.copy("image"),
            "TARBALL" => {
                self.archives.push(id.text_entry("", id.text()? + "#lib"));
                Ok(None)
            }
            _ => {
                Err(kind
                    .error("ryarn has DOCKER and TARBALL; copy another service's components in"))
            }
        }
    }

    /// For an entry point, YARN takes commas or else spaces to part the arguments.
    fn command(&self, command: &Node<'_, 'f>) -> Result<Entry<'f>> {
        let text = self.expand(command, !self.uses_entrypoint)?;
        if !self.uses_entrypoint {
            return Ok(command.text_entry("command", text));
        }
        let words = match text.contains(',') {
            true => Some(text.split(',').map(String::from).collect()),
            false => shlex::split(&text),
        };
        let words: Vec<String> = words.ok_or_else(|| command.error("a quote is not closed"))?;
        Ok(command
            .list("command", words.into_iter().map(|it| command.text_entry("", it)).collect()))
    }

    fn expand(&self, node: &Node, is_script: bool) -> Result<String> {
        let mut text = node.verbatim()?;
        let left = |text: &str| {
            UNKNOWN_PLACEHOLDERS.iter().find(|it| text.replace("${RYARN_HOST}", "").contains(**it))
        };
        for (placeholder, variable) in PLACEHOLDERS {
            if !is_script && text.contains(placeholder) {
                return Err(node.error(format!(
                    "{placeholder} is filled in only in a command for the shell; set it there"
                )));
            }
            text = text.replace(placeholder, variable);
        }
        for (placeholder, value) in
            [("SERVICE_NAME", self.service), ("COMPONENT_NAME", self.component)]
        {
            text = text
                .replace(&format!("${{{placeholder}}}"), value)
                .replace(&format!("${{{placeholder}.lc}}"), value);
        }
        match left(&text) {
            Some(it) => Err(node.error(format!(
                "ryarn cannot fill in the placeholder with `{it}`; write its value"
            ))),
            None => Ok(text),
        }
    }
}

/// YARN's default asks only that the container has an address, which every running one has.
fn readiness<'f>(check: &Node<'_, 'f>) -> Result<Vec<Entry<'f>>> {
    check.allow(&["type", "properties"])?;
    let properties = check.get("properties");
    let (port, method) = match check.get("type").word()?.as_str() {
        "" | "DEFAULT" => return Ok(Vec::new()),
        "PORT" => {
            properties.allow(&["port"])?;
            (properties.get("port").text()?, check.text_entry("tcp", "ready".into()))
        }
        "HTTP" => {
            properties.allow(&["url"])?;
            let url = properties.get("url");
            let rest = url.text()?.strip_prefix("http://${THIS_HOST}").map(String::from);
            let rest =
                rest.ok_or_else(|| url.error("write it as http://${THIS_HOST}:PORT/PATH"))?;
            let (port, path) = rest.split_once('/').unwrap_or((&rest, ""));
            (
                port.strip_prefix(':').unwrap_or("80").into(),
                url.text_entry("http", format!("/{path}")),
            )
        }
        _ => return Err(check.get("type").error("write DEFAULT, HTTP or PORT")),
    };
    Ok(vec![
        properties.text_entry("ports", format!("ready={port}")),
        check.table("readiness", vec![method]),
    ])
}

fn placement<'f>(policy: &Node<'_, 'f>, component: &str) -> Result<Vec<Entry<'f>>> {
    policy.allow(&["constraints"])?;
    let (mut entries, mut labels) = (Vec::new(), Vec::new());
    for rule in policy.get("constraints").items() {
        rule.allow(&[
            "name",
            "type",
            "scope",
            "target_tags",
            "node_attributes",
            "node_partitions",
        ])?;
        let tags =
            rule.get("target_tags").items().map(|it| it.text()).collect::<Result<Vec<_>>>()?;
        if rule.get("type").word()? != "ANTI_AFFINITY" || tags != [component] {
            return Err(rule.error("ryarn takes only ANTI_AFFINITY among a component's own replicas; write a service file"));
        }
        entries.extend(rule.get("scope").copy("spread")?);
        let choices = |node: &Node| {
            Ok(node.items().map(|it| it.text()).collect::<Result<Vec<_>>>()?.join("|"))
        };
        for (key, values) in rule.get("node_attributes").fields() {
            labels.push(values.text_entry("", format!("{key}={}", choices(&values)?)));
        }
        let partitions = rule.get("node_partitions");
        if partitions.is_set() {
            labels.push(partitions.text_entry("", choices(&partitions)?));
        }
    }
    entries.push(policy.list("constraints", labels));
    Ok(entries)
}
