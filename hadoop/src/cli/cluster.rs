//! `yarn cluster`.

use anyhow::Result;
use ryarn_client::Client;

use super::flags::Syntax;
use super::layout::say;
use super::outcome::DONE;
use crate::view;

pub(super) const SYNTAX: Syntax = Syntax {
    usage: "usage: cluster\n --list-node-labels, -lnl",
    switches: "list-node-labels lnl",
    with_values: "",
    missing: &[
        ("list-node-attributes lna", "a node's labels take their place; see `ryarn node list`"),
        ("directly-access-node-label-store dnl", "leave it out, and the ResourceManager is asked"),
    ],
};

pub(super) async fn run(client: &Client) -> Result<u8> {
    let describe = |(name, is_exclusive)| format!("<{name}:exclusivity={is_exclusive}>");
    let labels = view::cluster_labels(&client.nodes().await?, &client.partitions().await?);
    let labels: Vec<_> = labels.into_iter().map(describe).collect();
    say(format!("Node Labels: {}", labels.join(","))).map(|()| DONE)
}
