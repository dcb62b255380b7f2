//! Lets containers find services by name, through hosts files that the node keeps up to date.
//!
//! Files, and not a DNS server, because every C library and runtime reads them, they need no port 53,
//! and they go on working while the NodeManager or the ResourceManager is away.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Write;
use std::net::{IpAddr, ToSocketAddrs};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fs, io};

use ryarn_common::protocol::NameChanges;
use ryarn_common::{Digest, Replica};
use ryarn_process::sync::lock;
use tokio::sync::{Notify, watch};

use crate::files::{make_dir, names_in, read_json, short_digest};
use crate::layout::{Folder, Layout};
use crate::sandbox::Sandbox;

/// The file that `ryarn service lookup` reads.
pub(crate) const REPLICAS_FILE: &str = "replicas.json";
/// How soon a change of the host's own file is followed, and a file that has gone is made again.
const CHECK_INTERVAL: Duration = Duration::from_secs(5);
/// For how long the address of a node that has a name is remembered.
const ADDRESS_LIFETIME: Duration = Duration::from_secs(30);

/// What sets one hosts file apart from the others.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct Outlook {
    /// The service whose components have short names.
    domain: Option<String>,
    /// The container's own address and name.
    own: Option<(String, String)>,
}

#[derive(Clone)]
pub(crate) struct Names(Arc<Shared>);

struct Shared {
    layout: Layout,
    state: Mutex<State>,
    changed: Notify,
    /// The last version of the state that has been written, or has failed to be.
    written: watch::Sender<u64>,
}

#[derive(Default)]
struct State {
    /// By DNS name.
    replicas: BTreeMap<String, Replica>,
    /// The plain one stays, so that a job does not wait for a file.
    outlooks: HashMap<Outlook, HashSet<Folder>>,
    version: u64,
}

#[derive(Default)]
struct Writer {
    /// What each file holds.
    digests: HashMap<String, Digest>,
    addresses: HashMap<String, (Instant, Option<IpAddr>)>,
}

/// The name that a container with a root and an address of its own has.
pub(crate) fn hostname(sandbox: &Sandbox) -> String {
    match &sandbox.replica {
        Some(it) => format!("{:.50}-{}", it.component, it.index),
        None => format!("container-{}", sandbox.container().serial),
    }
}

impl Outlook {
    pub(crate) fn of(sandbox: &Sandbox) -> Self {
        let address = sandbox.own_address.clone().filter(|_| sandbox.has_root());
        Self {
            domain: sandbox.replica.as_ref().map(|it| it.domain.clone()),
            own: address.map(|it| (it, hostname(sandbox))),
        }
    }

    pub(crate) fn file(&self) -> String {
        format!("hosts-{}", short_digest(&format!("{:?}", (&self.domain, &self.own)), 16))
    }

    /// A link to that file, by its full path.
    pub(crate) fn link(&self) -> String {
        self.file() + ".link"
    }
}

impl Names {
    /// It begins with what an earlier NodeManager knew.
    pub(crate) fn new(layout: Layout) -> Self {
        let known: Vec<Replica> =
            read_json(&layout.names().join(REPLICAS_FILE)).unwrap_or_default();
        let replicas = known.into_iter().map(|it| (it.dns_name.clone(), it)).collect();
        let state = Mutex::new(State { replicas, ..State::default() });
        Self(Arc::new(Shared {
            layout,
            state,
            changed: Notify::new(),
            written: watch::Sender::new(0),
        }))
    }

    pub(crate) fn are_any(&self) -> bool {
        !lock(&self.0.state).replicas.is_empty()
    }

    pub(crate) fn apply(&self, NameChanges { is_whole, removed, added }: NameChanges) {
        let mut state = lock(&self.0.state);
        if state.replicas.is_empty() && added.is_empty() {
            return;
        }
        if is_whole {
            state.replicas.clear();
        }
        removed.iter().for_each(|name| _ = state.replicas.remove(name));
        state.replicas.extend(added.into_iter().map(|it| (it.dns_name.clone(), it)));
        self.note_change(&mut state);
    }

    fn note_change(&self, state: &mut State) {
        state.version += 1;
        self.0.changed.notify_one();
    }

    pub(crate) fn add_reader(&self, sandbox: &Sandbox) {
        let (mut state, outlook) = (lock(&self.0.state), Outlook::of(sandbox));
        if !state.outlooks.contains_key(&outlook) {
            self.note_change(&mut state);
        }
        state.outlooks.entry(outlook).or_default().insert(sandbox.folder);
    }

    /// Its file goes with the next writing.
    pub(crate) fn remove_reader(&self, sandbox: &Sandbox) {
        let (mut state, outlook) = (lock(&self.0.state), Outlook::of(sandbox));
        let readers = state.outlooks.get_mut(&outlook);
        if readers.is_some_and(|it| it.remove(&sandbox.folder) && it.is_empty())
            && outlook != Outlook::default()
        {
            state.outlooks.remove(&outlook);
        }
    }

    /// Waits until the files hold all that the node has heard. With `again`, they are checked anew.
    pub(crate) async fn catch_up(&self, again: bool) {
        let version = {
            let mut state = lock(&self.0.state);
            again.then(|| self.note_change(&mut state));
            state.version
        };
        let _ = self.0.written.subscribe().wait_for(|it| *it >= version).await;
    }

    /// Keeps the files up to date. It never returns.
    pub(crate) async fn keep_written(self) {
        let (mut writer, mut has_failed) = (Writer::default(), false);
        loop {
            let _ = tokio::time::timeout(CHECK_INTERVAL, self.0.changed.notified()).await;
            let (replicas, outlooks, version): (Vec<_>, Vec<_>, _) = {
                let State { replicas, outlooks, version } = &*lock(&self.0.state);
                (replicas.values().cloned().collect(), outlooks.keys().cloned().collect(), *version)
            };
            if version == 0 {
                continue;
            }
            let folder = self.0.layout.names();
            let write = move || (writer.write_all(&folder, &replicas, &outlooks), writer);
            let outcome;
            (outcome, writer) =
                tokio::task::spawn_blocking(write).await.unwrap_or((Ok(()), Writer::default()));
            if let Some(error) = outcome.as_ref().err().filter(|_| !has_failed) {
                tracing::warn!("cannot write the names of services for containers: {error}");
            }
            has_failed = outcome.is_err();
            self.0.written.send_replace(version);
        }
    }
}

impl Writer {
    fn write_all(
        &mut self,
        folder: &Path,
        replicas: &[Replica],
        outlooks: &[Outlook],
    ) -> io::Result<()> {
        // A work folder that has gone is not for this to make again.
        fs::metadata(folder.parent().unwrap_or(folder))?;
        make_dir(folder, 0o755)?;
        self.addresses.retain(|_, (then, _)| then.elapsed() < ADDRESS_LIFETIME);
        let located: Vec<_> =
            replicas.iter().filter_map(|it| Some((self.address_of(&it.host)?, it))).collect();
        let own = String::from_utf8_lossy(&fs::read("/etc/hosts").unwrap_or_default()).into_owned();
        let mut wanted = HashSet::from([REPLICAS_FILE.to_owned()]);
        self.write(folder, REPLICAS_FILE, &serde_json::to_vec(replicas)?)?;
        for outlook in outlooks {
            self.write(folder, &outlook.file(), hosts_file(&own, outlook, &located).as_bytes())?;
            if !folder.join(outlook.link()).is_symlink() {
                symlink(folder.join(outlook.file()), folder.join(outlook.link()))?;
            }
            wanted.extend([outlook.file(), outlook.link()]);
        }
        self.digests.retain(|name, _| wanted.contains(name));
        let unwanted = names_in::<String>(folder).into_iter().filter(|it| !wanted.contains(it));
        unwanted.for_each(|name| _ = fs::remove_file(folder.join(name)));
        Ok(())
    }

    fn write(&mut self, folder: &Path, name: &str, content: &[u8]) -> io::Result<()> {
        let (digest, path, draft) = (Digest::of(content), folder.join(name), folder.join("draft"));
        if self.digests.get(name) != Some(&digest) || !path.exists() {
            fs::write(&draft, content)?;
            fs::set_permissions(&draft, fs::Permissions::from_mode(0o644))?;
            fs::rename(draft, path)?;
            self.digests.insert(name.into(), digest);
        }
        Ok(())
    }

    fn address_of(&mut self, host: &str) -> Option<IpAddr> {
        let host = host.trim_matches(['[', ']']);
        let look_up = || {
            (
                Instant::now(),
                (host, 0).to_socket_addrs().ok().and_then(|it| it.map(|it| it.ip()).min()),
            )
        };
        host.parse().ok().or_else(|| self.addresses.entry(host.into()).or_insert_with(look_up).1)
    }
}

/// The host's own lines come first. A component's name has a line for each of its addresses, and no
/// other name on that, since the C library would take the line's first for the true one.
fn hosts_file(own: &str, outlook: &Outlook, replicas: &[(IpAddr, &Replica)]) -> String {
    let (mut text, mut seen) = (format!("{own}\n"), HashSet::new());
    outlook.own.iter().for_each(|(address, name)| _ = writeln!(text, "{address} {name}"));
    let suffix = outlook.domain.as_ref().map(|it| format!(".{it}"));
    for (address, Replica { dns_name, component, index, .. }) in replicas {
        let of_component = dns_name.split_once('.').map_or("", |it| it.1);
        // This is its host's name in its own eyes, and its name in YARN.
        let as_host = of_component.replacen(component, &format!("{component}-{index}"), 1);
        for name in [dns_name, &as_host, of_component]
            .into_iter()
            .filter(|it| seen.insert((*address, it.to_string())))
        {
            let short = suffix.as_ref().and_then(|it| name.strip_suffix(it)).unwrap_or_default();
            let _ = writeln!(text, "{}", format!("{address} {name} {short}").trim_end());
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_services_own_components_have_short_names() {
        let replicas = ["0.db.shop.ada.r", "1.db.shop.ada.r", "0.db.myshop.ada.r"].map(|name| {
            let mut replica = Replica::default();
            (replica.dns_name, replica.component) = (name.into(), "db".into());
            replica.index = name[..1].parse().unwrap();
            replica
        });
        let located: Vec<_> = replicas.iter().map(|it| (IpAddr::from([10, 0, 0, 1]), it)).collect();
        let outlook = Outlook { domain: Some("shop.ada.r".into()), own: None };
        let expected = "127.0.0.1 localhost
10.0.0.1 0.db.shop.ada.r 0.db
10.0.0.1 db-0.shop.ada.r db-0
10.0.0.1 db.shop.ada.r db
10.0.0.1 1.db.shop.ada.r 1.db
10.0.0.1 db-1.shop.ada.r db-1
10.0.0.1 0.db.myshop.ada.r
10.0.0.1 db-0.myshop.ada.r
10.0.0.1 db.myshop.ada.r
";
        assert_eq!(hosts_file("127.0.0.1 localhost", &outlook, &located), expected);
    }
}
