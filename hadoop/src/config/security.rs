//! Hadoop's keys for Kerberos, for the protection of its IPC, and for proxy users.

use std::collections::BTreeMap;
use std::path::PathBuf;

use ryarn_config::{Acl, Config, KerberosConfig, Origin, Protection, ProxyUser};
use ryarn_kerberos::Rules;
use ryarn_site::SiteFiles;

use super::properties::{Properties, Result};
use super::values;

const AUTHENTICATION: &str = "hadoop.security.authentication";
const KEYTAB: &str = "yarn.resourcemanager.keytab";
/// Hadoop's own default.
const SYSTEM_KEYTAB: &str = "/etc/krb5.keytab";
/// How the keys for clients begin in `hadoop-policy.xml`. The earlier overrides the later.
pub(super) const CLIENT_POLICIES: [&str; 2] =
    ["security.applicationclient.protocol.", "security.service.authorization.default."];
/// The later overrides the earlier.
const PROXY_PREFIXES: [&str; 2] = ["hadoop.proxyuser.", "yarn.resourcemanager.proxyuser."];

pub(super) fn has_kerberos(properties: &Properties) -> bool {
    properties.peek(AUTHENTICATION).is_some_and(|it| it.eq_ignore_ascii_case("kerberos"))
}

pub(super) fn read(properties: &Properties, config: &mut Config) -> Result<()> {
    if let Some(setting) = properties.text("hadoop.rpc.protection")? {
        let all: std::result::Result<Vec<Protection>, _> =
            values::list(&setting.value).map(str::parse).collect();
        let least = all.map_err(|it| setting.origin.error(it))?.into_iter().min();
        config.access.hadoop_protection = least.unwrap_or_default();
    }
    config.access.proxy_users = proxy_users(properties)?;
    if has_kerberos(properties) {
        properties.text(AUTHENTICATION)?;
        properties.warn(
            &properties.origin(AUTHENTICATION),
            "jobs that use a secured HDFS must stage there",
        );
        config.kerberos = kerberos(properties)?;
        config.kerberos.users = admitted(properties)?;
    } else if let Some(key) =
        PROXY_PREFIXES.iter().flat_map(|it| properties.keys(it)).find(|it| it.ends_with(".hosts"))
    {
        let cause = "without Kerberos, only REST and WebHDFS let a proxy user act for others; give \
                     Hive or Livy each user's own token, or set access.trust_claimed_names";
        properties.warn(&properties.origin(key), cause);
    }
    Ok(())
}

fn kerberos(properties: &Properties) -> Result<KerberosConfig> {
    // All are read, so that none is reported as unused.
    let first = |keys: &[&str]| {
        let all = keys.iter().map(|it| properties.text(it)).collect::<Result<Vec<_>>>()?;
        Ok(all.into_iter().flatten().map(|it| it.value).next())
    };
    let mut config = KerberosConfig::default();
    config.keytab = Some(first(&[KEYTAB])?.unwrap_or(SYSTEM_KEYTAB.into()).into());
    config.principal = first(&["yarn.resourcemanager.principal"])?.unwrap_or(config.principal);
    let http = |of_yarn, of_all| {
        let [own, common] =
            ["yarn.resourcemanager.webapp.spnego-", "hadoop.http.authentication.kerberos."];
        first(&[&format!("{own}{of_yarn}"), &format!("{common}{of_all}")])
    };
    config.http_keytab = http("keytab-file", "keytab")?.map(PathBuf::from);
    config.http_principal = http("principal", "principal")?.unwrap_or(config.http_principal);
    config.node_keytab = first(&["yarn.nodemanager.keytab"])?.map(PathBuf::from);
    config.node_principal =
        first(&["yarn.nodemanager.principal"])?.unwrap_or(config.node_principal);
    for (name, time) in [
        ("renew-interval", &mut config.token_renew_interval),
        ("max-lifetime", &mut config.token_lifetime),
    ] {
        let set = properties
            .get(&format!("yarn.resourcemanager.delegation.token.{name}"), values::milliseconds)?;
        *time = set.and_then(|it| it.value).unwrap_or(*time);
    }
    if let Some(rules) = properties.text("hadoop.security.auth_to_local")? {
        rules.value.parse::<Rules>().map_err(|it| rules.origin.error(format!("{it:#}")))?;
        let lines = rules.value.lines().map(str::trim).filter(|it| !it.is_empty());
        config.auth_to_local = lines.map(String::from).collect();
    }
    Ok(config)
}

/// Whom `hadoop-policy.xml` lets call as a client. Everybody in the realm has a ticket, so what that
/// file cannot be followed in is refused.
fn admitted(properties: &Properties) -> Result<Acl> {
    let (path, mut file) = (properties.folder().join("hadoop-policy.xml"), SiteFiles::default());
    let is_on = properties.peek("hadoop.security.authorization");
    if !(is_on.is_some_and(|it| it.trim().eq_ignore_ascii_case("true")) && path.exists()) {
        return Ok(Acl::everyone());
    }
    let refuse = |cause: String| Origin::file(&path).error(cause);
    file.add(&path).map_err(|it| refuse(format!("{it:#}")))?;
    let policy = file.expanded(|_| true).map_err(|it| refuse(it.to_string()))?;
    let rule = |end: &str| {
        CLIENT_POLICIES.iter().find_map(|start| policy.get_key_value(&format!("{start}{end}")))
    };
    for (end, harmless) in [("acl.blocked", ""), ("hosts", "*"), ("hosts.blocked", "")] {
        if let Some((key, _)) = rule(end).filter(|it| it.1.trim() != harmless) {
            return Err(refuse(format!(
                "ryarn cannot enforce {key}; list who may call in {}acl, and keep hosts out with a firewall",
                CLIENT_POLICIES[0]
            )));
        }
    }
    rule("acl").map_or(Ok(Acl::everyone()), |it| values::acl(it.1).map_err(refuse))
}

fn proxy_users(properties: &Properties) -> Result<BTreeMap<String, ProxyUser>> {
    let mut lists = BTreeMap::<&str, BTreeMap<&str, Vec<String>>>::new();
    for prefix in PROXY_PREFIXES {
        for key in properties.keys(prefix) {
            let named = key.strip_prefix(prefix).and_then(|it| it.rsplit_once('.'));
            if let Some((name, part @ ("users" | "groups" | "hosts"))) = named {
                let text = properties.text(key)?.unwrap_or_default().value;
                lists
                    .entry(name)
                    .or_default()
                    .insert(part, values::list(&text).map(Into::into).collect());
            }
        }
    }
    let rule = |(name, mut lists): (&str, BTreeMap<&str, Vec<String>>)| {
        let [users, groups, hosts] =
            ["users", "groups", "hosts"].map(|it| lists.remove(it).unwrap_or_default());
        let mut rule = ProxyUser::default();
        match users.iter().chain(&groups).any(|it| it == "*") {
            true => rule.users = Acl::everyone(),
            false => {
                (rule.users.users, rule.users.groups) =
                    (users.into_iter().collect(), groups.into_iter().collect())
            }
        }
        rule.hosts = hosts;
        (name.to_owned(), rule)
    };
    Ok(lists.into_iter().map(rule).collect())
}
