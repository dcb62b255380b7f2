//! One of Hadoop's XML files, as plain keys and values.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;

use crate::config::read_properties;

pub(super) const SITES: [&str; 4] =
    ["core-site.xml", "hdfs-site.xml", "yarn-site.xml", "mapred-site.xml"];

pub(super) type Site = BTreeMap<String, String>;

/// A file that is not there is empty.
pub(super) fn read_site(base: Option<&Path>, name: &str) -> Result<Site> {
    match base.map(|it| it.join(name)).filter(|it| it.exists()) {
        Some(path) => Ok(read_properties(&path)?.into_iter().collect()),
        None => Ok(Site::new()),
    }
}

pub(super) fn to_xml(site: &Site) -> String {
    let text = |it: &str| it.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let property = |(key, value): (&String, &String)| {
        format!("  <property><name>{}</name><value>{}</value></property>\n", text(key), text(value))
    };
    let properties: String = site.iter().map(property).collect();
    format!("<?xml version=\"1.0\"?>\n<configuration>\n{properties}</configuration>\n")
}
