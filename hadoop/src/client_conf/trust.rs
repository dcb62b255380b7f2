//! How Hadoop's libraries come to trust the cluster's certificates.
//!
//! Hadoop has one trust store for all its servers, so ours also holds what the site's does.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use ryarn_common::Digest;
use ryarn_process::home::{env_var, write_private};

use super::cluster::Tls;
use super::site::Site;

/// It names a container's trust store. Spark brings its submitter's configuration along, whose path
/// means nothing on a node.
pub(crate) const TRUST_STORE_VARIABLE: &str = "RYARN_TRUST_STORE";
pub(crate) const TRUST_STORE_FILE: &str = "ryarn-trust.jks";
const TRUST_KEYS: &str = "ssl.client.truststore.";
/// In a container's folder. Its configuration is in `conf` there.
pub(crate) const OWN_FOLDER: &str = ".hadoop";
/// Java wants one, though a trust store holds no secret.
const PASSWORD: &str = "changeit";
const PASSWORD_VARIABLE: &str = "KEYTOOL_PASSWORD";

pub(crate) type Certificates = Vec<CertificateDer<'static>>;

pub(super) fn trust_settings(location: &str) -> [(String, String); 3] {
    let settings = [("location", location), ("type", "jks"), ("password", PASSWORD)];
    settings.map(|(key, value)| (format!("{TRUST_KEYS}{key}"), value.into()))
}

/// The store's path is relative, because a task runs in its container's folder on any node.
pub(crate) fn trust_of_tasks() -> [(String, String); 3] {
    trust_settings(&format!("{OWN_FOLDER}/conf/{TRUST_STORE_FILE}"))
}

/// The cluster's authority, and those that the site's own `ssl` settings trust.
pub(super) fn certificates(tls: &Tls, ssl: &Site, has_base: bool, cache: &Path) -> Certificates {
    let own = |key: &str| ssl.get(&format!("{TRUST_KEYS}{key}")).map(|it| it.trim());
    let mut trusted = certificates_in(tls.authority.as_bytes());
    // Sites often name a store that they never made.
    match own("location").map(Path::new).filter(|it| it.is_file()) {
        Some(store) => match of_site(store, own("password"), cache) {
            Ok(certificates) => trusted.extend(certificates),
            Err(error) => eprintln!(
                "ryarn: cannot read {}, so only this cluster's servers are trusted: {error:#}",
                store.display()
            ),
        },
        // Without a store, Java would trust the site's other servers by the system's.
        None if has_base => trusted.extend(rustls_native_certs::load_native_certs().certs),
        None => {}
    }
    trusted
}

fn certificates_in(pem: &[u8]) -> Certificates {
    CertificateDer::pem_slice_iter(pem).flatten().collect()
}

/// The certificates in a site's own trust store. Only Java reads every kind of those, and it is slow
/// to start, so its answer is kept in the folder `cache`.
fn of_site(store: &Path, password: Option<&str>, cache: &Path) -> Result<Certificates> {
    let listing = cache.join(format!("{}.pem", Digest::of(&std::fs::read(store)?)));
    if !listing.exists() {
        let home = env_var("JAVA_HOME").map(|it| Path::new(&it).join("bin")).unwrap_or_default();
        let mut keytool = Command::new(home.join("keytool"));
        keytool.args(["-list", "-rfc", "-keystore"]).arg(store).stdin(Stdio::null());
        if let Some(password) = password {
            keytool.args(["-storepass:env", PASSWORD_VARIABLE]).env(PASSWORD_VARIABLE, password);
        }
        let output = keytool.output().context("cannot run keytool")?;
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout).trim());
        write_private(&listing, output.stdout)?;
    }
    Ok(certificates_in(&std::fs::read(listing)?))
}

/// A trust store in the format JKS, which every version of Java reads.
pub(super) fn java_store(certificates: &Certificates) -> Vec<u8> {
    const MAGIC: u32 = 0xfeed_feed;
    const VERSION: u32 = 2;
    const TRUSTED_CERTIFICATE: u32 = 2;
    let text = |it: &str| [&(it.len() as u16).to_be_bytes(), it.as_bytes()].concat();
    let mut store = [MAGIC, VERSION, certificates.len() as u32].map(u32::to_be_bytes).concat();
    for (alias, certificate) in certificates.iter().enumerate() {
        let (added_at, length) = (0u64.to_be_bytes(), (certificate.len() as u32).to_be_bytes());
        let head = [&TRUSTED_CERTIFICATE.to_be_bytes(), &text(&alias.to_string())[..], &added_at];
        store.extend([&head.concat()[..], &text("X.509"), &length, certificate].concat());
    }
    // The format's checksum begins with the password and these words.
    let password: Vec<_> = PASSWORD.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let checked = [&password[..], b"Mighty Aphrodite", &store].concat();
    store.extend(digest(&SHA1_FOR_LEGACY_USE_ONLY, &checked).as_ref());
    store
}
