//! What a container's hosts file holds, and the writing of all of them.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;
use std::net::{IpAddr, ToSocketAddrs};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, io};

use ryarn_common::{Digest, Replica};

use crate::files::{make_dir, names_in, short_digest};
use crate::sandbox::Sandbox;

/// The file that `ryarn service lookup` reads.
pub(crate) const REPLICAS_FILE: &str = "replicas.json";
/// For how long the address of a node that has a name is remembered.
const ADDRESS_LIFETIME: Duration = Duration::from_secs(30);

/// What sets one hosts file apart from the others.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct HostsFile {
    /// The service whose components have short names.
    domain: Option<String>,
    /// The container's own address and name.
    own: Option<(String, String)>,
}

/// The name that a container with a root and an address of its own has.
pub(crate) fn hostname(sandbox: &Sandbox) -> String {
    match &sandbox.replica {
        Some(it) => format!("{:.50}-{}", it.component, it.index),
        None => format!("container-{}", sandbox.container().serial),
    }
}

impl HostsFile {
    pub(crate) fn of(sandbox: &Sandbox) -> Self {
        let address = sandbox.own_address.clone().filter(|_| sandbox.has_root());
        Self {
            domain: sandbox.replica.as_ref().map(|it| it.domain.clone()),
            own: address.map(|it| (it, hostname(sandbox))),
        }
    }

    pub(crate) fn name(&self) -> String {
        format!("hosts-{}", short_digest(&format!("{:?}", (&self.domain, &self.own)), 16))
    }

    /// A link to the file, by its full path.
    pub(crate) fn link(&self) -> String {
        self.name() + ".link"
    }

    /// The host's own lines come first. A component's name has a line for each of its addresses, and no
    /// other name on that, since the C library would take the line's first for the true one.
    fn text(&self, own: &str, replicas: &[(IpAddr, &Replica)]) -> String {
        let (mut text, mut seen) = (format!("{own}\n"), HashSet::new());
        self.own.iter().for_each(|(address, name)| _ = writeln!(text, "{address} {name}"));
        let suffix = self.domain.as_ref().map(|it| format!(".{it}"));
        for (address, Replica { dns_name, component, index, .. }) in replicas {
            let of_component = dns_name.split_once('.').map_or("", |it| it.1);
            // This is its host's name in its own eyes, and its name in YARN.
            let as_host = of_component.replacen(component, &format!("{component}-{index}"), 1);
            for name in [dns_name, &as_host, of_component]
                .into_iter()
                .filter(|it| seen.insert((*address, it.to_string())))
            {
                let short =
                    suffix.as_ref().and_then(|it| name.strip_suffix(it)).unwrap_or_default();
                let _ = writeln!(text, "{}", format!("{address} {name} {short}").trim_end());
            }
        }
        text
    }
}

#[derive(Default)]
pub(super) struct Writer {
    /// What each file holds.
    digests: HashMap<String, Digest>,
    addresses: HashMap<String, (Instant, Option<IpAddr>)>,
}

impl Writer {
    pub(super) fn write_all(
        &mut self,
        folder: &Path,
        replicas: &[Replica],
        files: &[HostsFile],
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
        for file in files {
            self.write(folder, &file.name(), file.text(&own, &located).as_bytes())?;
            if !folder.join(file.link()).is_symlink() {
                symlink(folder.join(file.name()), folder.join(file.link()))?;
            }
            wanted.extend([file.name(), file.link()]);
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
            let found = (host, 0).to_socket_addrs().into_iter().flatten();
            (Instant::now(), found.map(|it| it.ip()).min())
        };
        host.parse().ok().or_else(|| self.addresses.entry(host.into()).or_insert_with(look_up).1)
    }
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
        let file = HostsFile { domain: Some("shop.ada.r".into()), own: None };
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
        assert_eq!(file.text("127.0.0.1 localhost", &located), expected);
    }
}
