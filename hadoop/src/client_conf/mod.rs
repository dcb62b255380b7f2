//! The configuration with which Hadoop's libraries find this cluster, for users and in containers.
//!
//! It is laid over an existing one, so that a cluster's HDFS stays the place for files and staging.

mod cluster;
mod overlay;
mod site;
mod trust;

use std::fs;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ryarn_common::token::PREFIX;
use ryarn_process::home::{create_private_dir, env_var, read_line, write_private};

pub use self::cluster::{Cluster, Tls, token_file};
pub(crate) use self::cluster::{NAME_SERVICE, client_token, is_staging, is_webhdfs};
use self::overlay::{SHUFFLE_TLS, Sites};
use self::site::{SITES, read_site, to_xml};
pub(crate) use self::trust::{
    Certificates, OWN_FOLDER, TRUST_STORE_FILE, TRUST_STORE_VARIABLE, trust_of_tasks,
};

/// Marks a folder as ours, and names the one that it was laid over.
const BASE_FILE: &str = ".ryarn-base";

/// Whom a configuration is for.
#[derive(Clone, Copy, PartialEq)]
enum Reader {
    User,
    Container,
}

/// The folder that `HADOOP_CONF_DIR` names; or, if that is one of ours, the one beneath it.
pub fn base_from_env() -> Result<Option<PathBuf>> {
    let Some(folder) = env_var("HADOOP_CONF_DIR").map(PathBuf::from) else { return Ok(None) };
    let beneath = read_line(&folder.join(BASE_FILE))?.map_or(folder, PathBuf::from);
    Ok(beneath.is_dir().then(|| std::path::absolute(beneath)).transpose()?)
}

/// Whether [`write`] has filled the folder, or has begun to.
pub fn is_own(folder: &Path) -> bool {
    folder.join(BASE_FILE).exists()
}

/// Fills a user's `folder`. `default_fs` replaces the base's. Returns the default file system.
pub fn write(
    folder: &Path,
    cluster: &Cluster,
    base: Option<&Path>,
    default_fs: Option<&str>,
) -> Result<String> {
    let chosen = lay_over(base, folder, cluster, default_fs, Reader::User)?;
    add_trust(base, folder, cluster, folder.parent().unwrap_or(folder), Reader::User)?;
    Ok(chosen)
}

/// The same over the node's own folder. A submitter may have staged here, whatever that says.
/// Returns the certificates that the container trusts.
pub(crate) fn write_for_container(
    folder: &Path,
    cluster: &Cluster,
    kept: &Path,
) -> Result<Certificates> {
    let base = base_from_env()?;
    lay_over(base.as_deref(), folder, cluster, None, Reader::Container)?;
    add_trust(base.as_deref(), folder, cluster, kept, Reader::Container)
}

/// Whether a folder that `write` has filled leads to a cluster that wants everything encrypted.
pub fn encrypts(folder: &Path) -> Result<bool> {
    Ok(read_site(Some(folder), SITES[3])?.get(SHUFFLE_TLS).is_some_and(|it| it == "true"))
}

impl Reader {
    fn write(self, path: &Path, content: &[u8]) -> Result<()> {
        match self {
            Self::User => write_private(path, content),
            Self::Container => write_for_one_run(path, content),
        }
    }
}

/// For a container's private folder. Nothing there outlasts a crash, so no start waits for the disk.
pub(crate) fn write_for_one_run(path: &Path, content: &[u8]) -> Result<()> {
    let file = fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(path);
    let written = file.and_then(|mut it| std::io::Write::write_all(&mut it, content));
    written.with_context(|| format!("cannot write {}", path.display()))
}

fn lay_over(
    base: Option<&Path>,
    folder: &Path,
    cluster: &Cluster,
    default_fs: Option<&str>,
    reader: Reader,
) -> Result<String> {
    create_private_dir(folder)?;
    let beneath = base.unwrap_or("".as_ref()).to_string_lossy();
    reader.write(&folder.join(BASE_FILE), beneath.as_bytes())?;
    let mut sites = Sites::read(base)?;
    let default_fs = sites.lead_to(cluster, default_fs, reader == Reader::Container);
    base.map_or(Ok(()), |base| copy_other_files(base, folder, reader))?;
    for (name, site) in sites.by_name() {
        reader.write(&folder.join(name), to_xml(site).as_bytes())?;
    }
    Ok(default_fs)
}

/// Writes the trust store, and the file that names it. `cache` is a folder that outlasts this one.
fn add_trust(
    base: Option<&Path>,
    folder: &Path,
    cluster: &Cluster,
    cache: &Path,
    reader: Reader,
) -> Result<Certificates> {
    let Some(tls) = cluster.tls else { return Ok(Certificates::new()) };
    let name = read_site(base, SITES[0])?.remove("hadoop.ssl.client.conf");
    let name = name.as_deref().map_or("ssl-client.xml", str::trim);
    let mut ssl = read_site(base, name)?;
    let trusted = trust::certificates(tls, &ssl, base.is_some(), cache);
    let store = folder.join(TRUST_STORE_FILE);
    reader.write(&store, &trust::java_store(&trusted))?;
    let location = match reader {
        Reader::User => format!("${{env.{TRUST_STORE_VARIABLE}:-{}}}", store.display()),
        Reader::Container => store.display().to_string(),
    };
    ssl.extend(trust::trust_settings(&location));
    let name = Path::new(name).file_name().context("hadoop.ssl.client.conf names no file")?;
    reader.write(&folder.join(name), to_xml(&ssl).as_bytes())?;
    Ok(trusted)
}

fn copy_other_files(base: &Path, folder: &Path, reader: Reader) -> Result<()> {
    for entry in fs::read_dir(base).with_context(|| format!("cannot list {}", base.display()))? {
        let entry = entry?;
        let is_site = SITES.iter().any(|site| entry.file_name() == *site);
        // What only the daemons may read is nothing that a client needs. Spark ships the whole
        // folder to its containers, so a file that holds a token stays behind too.
        if !is_site
            && entry.path().is_file()
            && let Ok(content) = fs::read(entry.path())
            && !holds_token(&content)
        {
            reader.write(&folder.join(entry.file_name()), &content)?;
        }
    }
    Ok(())
}

fn holds_token(content: &[u8]) -> bool {
    // A token's claims are JSON in Base64, which begins so.
    let start = format!("{PREFIX}eyJ");
    content.windows(start.len()).any(|it| it == start.as_bytes())
}

#[cfg(test)]
mod tests {
    use ryarn_common::token::Secret;

    use super::overlay::{HISTORY_ADDRESS, PROTECTION};
    use super::site::Site;
    use super::*;
    use crate::config::read_properties;
    use crate::credentials::{Credentials, SWEBHDFS_KIND, WEBHDFS_KIND};

    fn site(folder: &Path, name: &str) -> Site {
        read_properties(&folder.join(name)).unwrap().into_iter().collect()
    }

    fn plain<'a>(addresses: &'a [&'a str]) -> Cluster<'a> {
        Cluster { addresses, tls: None }
    }

    #[test]
    fn with_tls_nothing_is_set_to_travel_in_clear_unless_the_operator_allows_it() {
        let root = tempfile::tempdir().unwrap();
        let (base, ours) = (root.path().join("base"), root.path().join("ours"));
        let own = [(PROTECTION.into(), "integrity, PRIVACY".into())].into();
        write_private(&base.join(SITES[0]), to_xml(&own)).unwrap();
        for (is_required, protection, default_fs, plain_tokens) in [
            (true, "privacy,integrity", "swebhdfs://ryarn", 0),
            (false, "integrity, PRIVACY", "webhdfs://ryarn", 2),
        ] {
            let tls = Tls { authority: String::new(), is_required };
            let cluster = Cluster { addresses: &["127.0.0.1:1"], tls: Some(&tls) };
            let chosen = write(&ours, &cluster, Some(&base), Some("webhdfs://ryarn")).unwrap();
            assert_eq!([&chosen, &site(&ours, SITES[0])[PROTECTION]], [default_fs, protection]);
            let mapred = site(&ours, SITES[3]);
            assert_eq!(mapred.contains_key(SHUFFLE_TLS), is_required);
            let file = Credentials::read(&token_file(&Secret::new("a.b.c"), &cluster)).unwrap();
            let count = |kind| file.tokens.values().filter(|it| it.kind == kind).count();
            assert_eq!([count(WEBHDFS_KIND), count(SWEBHDFS_KIND)], [plain_tokens, 2]);
        }
    }

    #[test]
    fn an_old_clusters_hdfs_stays_and_its_resource_managers_go() {
        let root = tempfile::tempdir().unwrap();
        let (base, ours) = (root.path().join("base"), root.path().join("ours"));
        let old = [
            ("fs.defaultFS", "hdfs://a&b"),
            ("dfs.nameservices", "a&b"),
            ("yarn.resourcemanager.address.old", "old:8032"),
            (HISTORY_ADDRESS, "history:10020"),
        ];
        for (name, (key, value)) in SITES.iter().zip(old) {
            write_private(&base.join(name), to_xml(&[(key.into(), value.into())].into())).unwrap();
        }
        fs::write(base.join("log4j.properties"), "kept").unwrap();
        fs::write(base.join("token"), "ryarn1.eyJrZXkiOjF9.c2ln").unwrap();
        write(&ours, &plain(&["a:1", "b:2"]), Some(&base), None).unwrap();
        assert_eq!(site(&ours, SITES[0])["fs.defaultFS"], "hdfs://a&b");
        assert_eq!(site(&ours, SITES[1])["dfs.nameservices"], "a&b");
        assert!(!ours.join("token").exists());
        assert_eq!(site(&ours, SITES[3])[HISTORY_ADDRESS], "history:10020");
        assert_eq!(site(&ours, SITES[3])["mapreduce.framework.name"], "yarn");
        let yarn = site(&ours, SITES[2]);
        assert_eq!(yarn["yarn.resourcemanager.scheduler.address.rm2"], "b:2");
        assert!(!yarn.contains_key(old[2].0));
        assert_eq!(fs::read(ours.join("log4j.properties")).unwrap(), b"kept");

        write(&ours, &plain(&["a:1"]), Some(&base), Some("webhdfs://ryarn")).unwrap();
        assert_eq!(site(&ours, SITES[1])["dfs.nameservices"], "a&b,ryarn");
        assert_eq!(site(&ours, SITES[3])[HISTORY_ADDRESS], "a:1");
        assert_eq!(site(&ours, SITES[1])["dfs.internal.nameservices"], "a&b");

        let local = [("fs.defaultFS".into(), "file:///".into())].into();
        write_private(&base.join(SITES[0]), to_xml(&local)).unwrap();
        write(&ours, &plain(&["a:1"]), Some(&base), None).unwrap();
        assert_eq!(site(&ours, SITES[0])["fs.defaultFS"], "file:///");

        write(&ours, &plain(&["a:1"]), None, None).unwrap();
        assert_eq!(site(&ours, SITES[0])["fs.defaultFS"], "webhdfs://ryarn");
        assert_eq!(site(&ours, SITES[2])["yarn.resourcemanager.address"], "a:1");
    }
}
