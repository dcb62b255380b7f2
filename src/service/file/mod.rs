//! The service file. Whatever is wrong in it is refused with its line.

mod component;
mod image;
mod json_node;
mod replicas;
mod state;
mod table;
#[cfg(test)]
mod tests;
mod yarnfile;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ryarn_client::{Band, Client, FileKind, ShippedFile};
use ryarn_common::Labels;
use ryarn_config::{Entry, Origin, Setting, closest, read_text};
use ryarn_service::feasible::Origins;
use ryarn_service::{Component, Definition, MAX_COMPONENTS, MAX_REPLICAS};
use table::{Result, Table, dns_label, named};

use self::image::ImageUse;
use crate::image::NamedImage;
use crate::job::path_and_name;

const KEYS: [&str; 13] = [
    "name",
    "queue",
    "priority",
    "labels",
    "env",
    "files",
    "archives",
    "image",
    "root",
    "network",
    "secrets",
    "components",
    "allocs",
];

#[derive(Debug)]
pub(crate) struct ServiceFile {
    /// Without what its images say until they are opened, and without its files until they are
    /// uploaded.
    pub(crate) definition: Definition,
    pub(super) queue: Option<Setting<String>>,
    pub(super) labels: Labels,
    pub(super) origins: BTreeMap<String, Origins>,
    shipments: BTreeMap<String, Vec<Shipment>>,
    /// By component.
    images: BTreeMap<String, ImageUse>,
    /// By name, so that components which name one tag run one digest.
    opened: BTreeMap<String, NamedImage>,
    /// Only a Yarnfile has one.
    pub(super) lifetime: Option<Duration>,
    origin: Origin,
}

#[derive(Clone, Debug)]
struct Shipment {
    path: PathBuf,
    name: String,
    kind: FileKind,
    origin: Origin,
}

type Tables<'a> = BTreeMap<String, Table<'a>>;

impl ServiceFile {
    pub(crate) fn read(path: &Path) -> Result<Self> {
        Self::parse(&read_text(path)?, path)
    }

    fn parse(text: &str, path: &Path) -> Result<Self> {
        let folder = path.parent().unwrap_or(path);
        // No TOML file begins with a brace.
        let is_json =
            text.trim_start().starts_with('{') || path.extension().is_some_and(|it| it == "json");
        let (document, lifetime) = match is_json {
            true => yarnfile::translate(text, path, folder)?,
            false => (Entry::parse(text, &path.display().to_string(), folder)?, None),
        };
        let top = Table::of(&document, &KEYS)?;
        let unnamed = || top.origin.error("the service has no name; begin with name = \"shop\"");
        let name = top.get("name").ok_or_else(unnamed)?;
        let name = dns_label(name, name.text()?)?;
        let mut base = Component::default();
        base.template.shape.band = component::read_band(&top)?.or(Some(Band::Production));
        top.add_env(&mut base.template.launch.env)?;
        top.add_labels(&mut base.template.labels)?;
        state::read_surroundings(&top, &mut base.template.launch)?;
        let mut file = Self {
            definition: Definition { name: name.clone(), components: BTreeMap::new() },
            queue: top.read("queue")?,
            labels: base.template.labels.clone(),
            origins: BTreeMap::new(),
            shipments: BTreeMap::new(),
            images: BTreeMap::new(),
            opened: BTreeMap::new(),
            lifetime,
            origin: Origin::file(path),
        };
        let section = |key| {
            let entries = top.get(key).map(|it| named(it, |entry| dns_label(entry, &entry.name)));
            entries.transpose().map(Option::unwrap_or_default)
        };
        let (allocs, components, mut tables) =
            (section("allocs")?, section("components")?, Tables::new());
        for (alloc, entry) in &allocs {
            let (table, set) = (component::table_of(entry, true)?, format!("{name}/{alloc}"));
            file.add(&set, component::read_alloc(&table, &set, &base)?, &table)?;
        }
        for (own, entry) in components {
            if allocs.contains_key(&own) {
                return Err(entry.error("a set of allocs has this name too; rename one"));
            }
            let table = component::table_of(entry, false)?;
            let (image, tag) = (ImageUse::read(&top, &table)?, format!("{name}/{own}"));
            let mut component =
                component::read_component(&table, &name, &tag, &base, image.is_some())?;
            let root = table.get("root").or(top.get("root")).filter(|_| image.is_none());
            state::read_volumes(&table, image.is_some() || root.is_some(), &mut component)?;
            file.images.extend(image.map(|it| (own.clone(), it)));
            file.move_in(&mut component, &table)?;
            file.add(&own, component, &table)?;
            file.shipments.insert(own.clone(), shipments(&top, &table, root)?);
            tables.insert(own, table);
        }
        if file.definition.components.is_empty() {
            return Err(top.origin.error("the service has no components; add [components.NAME]"));
        }
        check_dependencies(&file.definition, &tables)?;
        file.check_totals()?;
        Ok(file)
    }

    fn add(&mut self, name: &str, component: Component, table: &Table) -> Result<()> {
        replicas::check(table, name, &component)?;
        let components = &mut self.definition.components;
        components.insert(name.into(), component);
        if components.len() > MAX_COMPONENTS {
            let cause = format!("a service may have {MAX_COMPONENTS} components; split it");
            return Err(table.origin.error(cause));
        }
        if components.values().map(|it| u64::from(it.most_replicas())).sum::<u64>()
            > MAX_REPLICAS.into()
        {
            let cause = format!("a service may have {MAX_REPLICAS} replicas and allocs in all");
            return Err(table.origin_of("replicas").error(cause));
        }
        let [replicas, spread, ports, grace] =
            ["replicas", "spread", "ports", "grace"].map(|it| table.origin_of(it));
        let [memory, vcores, disk, resources] =
            ["memory", "vcores", "disk", "resources"].map(|it| table.origin_of(it));
        let origins = Origins { replicas, spread, ports, grace, memory, vcores, disk, resources };
        self.origins.insert(name.into(), origins);
        Ok(())
    }

    /// Fits a component into the allocs that it names, if they are this service's.
    fn move_in(&mut self, component: &mut Component, table: &Table) -> Result<()> {
        let Some(set) = &component.template.inside else { return Ok(()) };
        let mut fixed =
            component.template.launch.ports.values().filter(|port| **port != 0).peekable();
        let Some(alloc) = self.definition.components.get_mut(set) else {
            return match set.strip_prefix(&format!("{}/", self.definition.name)) {
                Some(own) => Err(table.origin_of("alloc").error(format!("there is no [allocs.{own}]; add it"))),
                None if fixed.peek().is_some() => Err(table.origin_of("ports").error(
                    "in another service's alloc a port cannot be fixed; leave the number to the node",
                )),
                None => Ok(()),
            };
        };
        if table.get("replicas").is_none() {
            component.replicas = alloc.replicas;
        }
        let (size, room) = (&component.template.shape.resources, &alloc.template.shape.resources);
        let faults = [
            ("replicas", component.replicas > alloc.replicas, alloc.replicas.to_string()),
            ("memory", size.memory > room.memory, room.memory.to_string()),
            ("vcores", size.vcores > room.vcores, room.vcores.to_string()),
        ];
        if let Some((key, _, most)) = faults.iter().find(|it| it.1) {
            let cause = format!("its allocs have only {most}; lower it, or raise theirs");
            return Err(table.origin_of(key).error(cause));
        }
        if component.update.max_unavailable == 0 {
            return Err(table.origin_of("update").error(
                "a replica is down while its alloc moves, so max_unavailable must be at least 1",
            ));
        }
        for port in fixed {
            let held = alloc.template.launch.ports.insert(format!("port-{port}"), *port);
            if held.is_some() || component.update.max_surge > 0 {
                return Err(table.origin_of("ports").error(format!(
                    "port {port} clashes: two replicas in one alloc would need it at once; choose \
                     another, or leave the number to the node"
                )));
            }
            self.origins.entry(set.clone()).and_modify(|it| it.ports = table.origin_of("ports"));
        }
        Ok(())
    }

    fn check_totals(&self) -> Result<()> {
        self.definition.check_totals().map_err(|cause| self.origin.error(cause))
    }

    pub(super) fn has_images(&self) -> bool {
        !self.images.is_empty()
    }

    /// Resolves each tag, and gives the components their images' commands and volumes.
    pub(super) async fn open_images(&mut self) -> Result<()> {
        for (name, component) in &mut self.definition.components {
            let Some(used) = self.images.get(name) else { continue };
            if !self.opened.contains_key(&used.name) {
                let image = NamedImage::open(&used.name, &used.reference).await;
                let image = image.map_err(|error| used.origin.error(format!("{error:#}")))?;
                self.opened.insert(used.name.clone(), image);
            }
            used.apply(self.opened[&used.name].config(), component)?;
        }
        Ok(())
    }

    /// Uploads what the cluster lacks, and puts the files in the definition.
    pub(super) async fn upload(&mut self, client: &Client) -> Result<()> {
        for (name, component) in &mut self.definition.components {
            if let Some(used) = self.images.get(name) {
                let files = self.opened[&used.name].upload(client).await;
                let files = files.map_err(|error| used.origin.error(format!("{error:#}")))?;
                component.template.launch.files.extend(files);
            }
            for Shipment { path, name, kind, origin } in
                self.shipments.get(name).into_iter().flatten()
            {
                let file = match kind {
                    FileKind::Archive => client.upload_archive(path, name).await,
                    FileKind::Root => client.upload_root(path).await,
                    _ => client.upload(path, name).await,
                };
                component.template.launch.files.push(file.map_err(|error| origin.error(error))?);
            }
        }
        self.check_totals()
    }
}

/// The service's files and the component's own, with paths that are relative to the service file.
fn shipments(top: &Table, own: &Table, root: Option<&Entry>) -> Result<Vec<Shipment>> {
    let (mut shipments, mut names) = (Vec::new(), Vec::new());
    let listed = [top, own].into_iter().flat_map(|table| {
        let files = table.items("files").iter().map(|it| (it, FileKind::File));
        files.chain(table.items("archives").iter().map(|it| (it, FileKind::Archive)))
    });
    for (entry, kind) in listed.chain(root.map(|it| (it, FileKind::Root))) {
        let text = entry.folder.join(entry.text()?);
        let (path, name) = match kind {
            FileKind::Root => (text, ShippedFile::ROOT.into()),
            _ => path_and_name(&text.to_string_lossy()).map_err(|error| entry.error(error))?,
        };
        if let Err(error) = path.metadata() {
            return Err(entry.error(format!(
                "cannot ship {}: {error}; a path is relative to the service file",
                path.display()
            )));
        }
        let mut file = ShippedFile::default();
        (file.name, file.kind) = (name.clone(), kind);
        names.push(file);
        ShippedFile::check_names(&names).map_err(|cause| entry.error(cause))?;
        shipments.push(Shipment { path, name, kind, origin: entry.origin.clone() });
    }
    Ok(shipments)
}

fn check_dependencies(definition: &Definition, tables: &Tables) -> Result<()> {
    let needs = |name: &str| &definition.components[name].depends_on;
    for (name, table) in tables {
        if let Some(unknown) = needs(name).iter().find(|it| !tables.contains_key(*it)) {
            let meant = closest(unknown, tables.keys().map(String::as_str));
            let hint =
                meant.map_or("add it, or remove this".into(), |it| format!("did you mean `{it}`?"));
            let cause = format!("there is no component `{unknown}`; {hint}");
            return Err(table.origin_of("depends_on").error(cause));
        }
    }
    // What is left when all that can start has started is in a cycle, or waits for one.
    let mut left: Vec<&str> = tables.keys().map(String::as_str).collect();
    let awaited = |name: &str, left: &[&str]| {
        needs(name).iter().map(String::as_str).find(|it| left.contains(it))
    };
    while let Some(free) = left.iter().position(|name| awaited(name, &left).is_none()) {
        left.remove(free);
    }
    let mut path = Vec::new();
    for name in std::iter::successors(left.first().copied(), |name| awaited(name, &left)) {
        if let Some(start) = path.iter().position(|it| *it == name) {
            let cycle = path[start..].join(" → ");
            let cause = format!("a dependency cycle, {cycle} → {name}, can never start; break it");
            return Err(tables[name].origin_of("depends_on").error(cause));
        }
        path.push(name);
    }
    Ok(())
}
