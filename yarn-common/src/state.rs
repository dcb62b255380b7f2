//! What outlives a container: replicas' volumes and folders, and users' secrets.

use serde::{Deserialize, Serialize};

use crate::{ContainerId, NodeId, Size, Time, check_dns_label};

/// The most bytes of one secret.
pub const MAX_SECRET_BYTES: usize = 64 << 10;
/// The most volumes of one replica.
const MAX_VOLUMES: usize = 16;
/// No volume may lie in these folders of an image, which are the node's to fill.
const NODES_FOLDERS: [&str; 4] = ["dev", "proc", "sys", "ryarn"];

/// Which replica of a service a container is, and what it had before.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReplicaSpec {
    /// The name of the application's own service.
    pub service: String,
    /// A DNS label.
    pub component: String,
    /// Its number within the component.
    pub index: u64,
    /// The service's DNS name. The container may leave it out of its components' names.
    pub domain: String,
    /// Its node makes each that the replica does not have yet, and refuses one that is on another node.
    pub volumes: Vec<VolumeSpec>,
    /// Whether the node keeps the container's folder for the replica's next container.
    pub keeps_folder: bool,
    /// Where the replica last ran. A folder that was left under another value is out of date.
    pub last_node: Option<NodeId>,
    /// How often it had changed its node by then, which must match as well.
    pub moves: u64,
}

/// A volume as a component asks for it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct VolumeSpec {
    /// The container finds its path in `RYARN_VOLUME_<NAME>`.
    pub name: String,
    /// Zero is no limit.
    pub size: Size,
    /// Where it is in the container's own root.
    pub path: Option<String>,
}

/// A replica's volume.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Volume {
    /// The name of its folder on its node. A volume that is made again has another.
    pub id: String,
    pub user: String,
    pub service: String,
    pub component: String,
    pub index: u64,
    pub name: String,
    pub size: Size,
    pub node: NodeId,
    /// Where its files are on that node.
    pub path: String,
}

/// A folder that a replica wrote to, and that no container has now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LeftFolder {
    pub user: String,
    pub service: String,
    pub component: String,
    pub index: u64,
    /// The last that had it.
    pub container: ContainerId,
    pub node: NodeId,
    pub path: String,
    /// When its node removes it.
    pub until: Time,
}

/// The volumes and the left folders of a node, or of a user.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Holdings {
    pub volumes: Vec<Volume>,
    pub folders: Vec<LeftFolder>,
}

/// Some of a service's volumes. What is unset stands for all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct VolumeQuery {
    /// By default the caller.
    pub user: Option<String>,
    pub service: String,
    pub component: Option<String>,
    pub index: Option<u64>,
    pub name: Option<String>,
}

/// A stored secret, without its value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SecretReport {
    pub name: String,
    pub changed_at: Time,
}

impl Volume {
    /// `SERVICE/COMPONENT/INDEX/NAME`, as users write it.
    pub fn title(&self) -> String {
        format!("{}/{}/{}/{}", self.service, self.component, self.index, self.name)
    }
}

impl VolumeQuery {
    /// Whose the volume is, is not looked at.
    pub fn selects(&self, volume: &Volume) -> bool {
        self.service == volume.service
            && self.component.as_ref().is_none_or(|it| *it == volume.component)
            && self.index.is_none_or(|it| it == volume.index)
            && self.name.as_ref().is_none_or(|it| *it == volume.name)
    }
}

impl ReplicaSpec {
    #[doc(hidden)]
    pub fn check(&self) -> Result<(), String> {
        [&self.service, &self.component].into_iter().try_for_each(|it| check_dns_label(it))?;
        VolumeSpec::check_all(&self.volumes)
    }
}

impl VolumeSpec {
    /// `RYARN_VOLUME_PG_DATA` for `pg-data`.
    pub fn variable(&self) -> String {
        format!("RYARN_VOLUME_{}", self.name.to_ascii_uppercase().replace('-', "_"))
    }

    /// Whether this one is at `path`, or holds it.
    #[doc(hidden)]
    pub fn covers(&self, path: &str) -> bool {
        self.path.as_ref().is_some_and(|it| std::path::Path::new(path).starts_with(it))
    }

    #[doc(hidden)]
    pub fn check_all(volumes: &[Self]) -> Result<(), String> {
        if volumes.len() > MAX_VOLUMES {
            return Err(format!("a replica may have {MAX_VOLUMES} volumes; use fewer"));
        }
        for (at, volume) in volumes.iter().enumerate() {
            volume.check()?;
            for other in &volumes[..at] {
                let (first, second) = (&other.name, &volume.name);
                if other.variable() == volume.variable() {
                    return Err(format!("two volumes would be {}; rename one", other.variable()));
                }
                let holds = |one: &Self, two: &Self| two.path.iter().any(|it| one.covers(it));
                if holds(other, volume) || holds(volume, other) {
                    return Err(format!(
                        "of the volumes {first} and {second} one lies in the other; move it out"
                    ));
                }
            }
        }
        Ok(())
    }

    fn check(&self) -> Result<(), String> {
        check_dns_label(&self.name)?;
        let Some(path) = &self.path else { return Ok(()) };
        let parts: Vec<_> = path.split('/').filter(|it| !matches!(*it, "" | ".")).collect();
        let is_free = parts.first().is_some_and(|it| !NODES_FOLDERS.contains(it));
        if path.starts_with('/') && is_free && !parts.contains(&"..") && !path.contains('\0') {
            return Ok(());
        }
        Err(format!(
            "a volume cannot be at `{}`; give a full path such as /var/lib/data, outside /{}",
            path.escape_debug(),
            NODES_FOLDERS.join(", /")
        ))
    }
}

/// A secret's name is that of a file.
pub fn check_secret_name(name: &str) -> Result<(), String> {
    let is_plain = |it: u8| it.is_ascii_alphanumeric() || b"-_.".contains(&it);
    if (1..=128).contains(&name.len()) && name.bytes().all(is_plain) && !name.starts_with('.') {
        return Ok(());
    }
    Err(format!(
        "`{:.140}` cannot name a secret; use up to 128 letters, digits, `-`, `_` and `.`, and do not \
         begin with a dot",
        name.escape_debug().to_string()
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn volumes_stay_apart_and_out_of_the_nodes_folders() {
        let check = |volumes: &[(&str, &str)]| {
            let spec = |(name, path): &(&str, &str)| VolumeSpec {
                name: name.to_string(),
                path: Some(path.to_string()).filter(|it| !it.is_empty()),
                ..VolumeSpec::default()
            };
            VolumeSpec::check_all(&volumes.iter().map(spec).collect::<Vec<_>>())
        };
        assert_eq!(check(&[("a", "/data"), ("b", "/database/"), ("c", ""), ("d", "")]), Ok(()));
        assert!(check(&[("a", "/data/wal"), ("b", "/data/")]).unwrap_err().contains("lies in"));
        assert!(check(&[("a-b", ""), ("a_b", "")]).unwrap_err().contains("be RYARN_VOLUME_A_B;"));
        for path in ["/", "data", "/a/../proc", "//./proc/1", "/ryarn"] {
            assert!(check(&[("a", path)]).unwrap_err().contains("cannot be at"), "{path}");
        }
    }

    #[test]
    fn a_secrets_name_is_one_plain_file() {
        assert_eq!(check_secret_name("DB_password-2.pem"), Ok(()));
        assert!(
            ["", "..", "a/b", "a b", ".hidden"].iter().all(|it| check_secret_name(it).is_err())
        );
    }
}
