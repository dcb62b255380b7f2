//! The nftables rules that close one user's containers to everybody else.
//!
//! A packet from a container is marked with its user's number, and VXLAN's group policy field
//! carries the mark to other nodes. So a node needs to know only its own containers.
//!
//! A container may bind any port, but leaves its node from none below 1024, which peers take for root's.

use std::fmt::Write;
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

/// The UDP port on which nodes exchange their containers' packets.
pub(crate) const PORT: u16 = 4799;
/// Those packets come from ports that only root can bind, so no user of a node can forge a mark.
pub(crate) const SOURCE_PORTS: (u16, u16) = (512, 1023);

/// A container on this node.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub address: Ipv4Addr,
    /// Stands for its user.
    pub mark: u32,
    /// Those that are open to everybody.
    pub ports: Vec<u16>,
}

pub(crate) struct Rules<'a> {
    pub(crate) table: &'a str,
    pub(crate) network: u32,
    pub(crate) range: Ipv4Net,
    pub(crate) subnet: Ipv4Net,
    pub(crate) hosts: &'a [Ipv4Addr],
    pub(crate) members: &'a [Member],
}

impl Rules<'_> {
    /// One transaction that makes the table what it should be, whatever it was.
    pub(crate) fn script(&self) -> String {
        let Self { table, network, range, subnet, hosts, members } = self;
        let (first_port, last_port) = SOURCE_PORTS;
        let tunnel = format!("udp dport {PORT} @th,96,24 {network}");
        let mut script = format!(
            "table ip {table} {{
                map owners {{ type ipv4_addr : mark; }}
                set peers {{ type ipv4_addr . mark; }}
                set open {{ type ipv4_addr . inet_service; }}
                set hosts {{ type ipv4_addr; }}
            }}
            flush table ip {table}
            flush map ip {table} owners
            flush set ip {table} peers
            flush set ip {table} open
            flush set ip {table} hosts
            table ip {table} {{
                chain guard {{
                    ct state established,related accept
                    ip daddr . meta mark @peers accept
                    meta l4proto {{ tcp, udp }} ip daddr . th dport @open accept
                    meta l4proto tcp reject with tcp reset
                    reject
                }}
                chain tag {{
                    type filter hook prerouting priority -150
                    iifname \"veth*\" ip daddr {range} meta mark set ip saddr map @owners
                }}
                chain routed {{
                    type filter hook forward priority 0
                    ip daddr {range} ip saddr != {range} ip saddr != @hosts ct state new reject
                    ip daddr {subnet} jump guard
                }}
                chain sent {{
                    type filter hook output priority 0
                    ip daddr {subnet} oifname != \"lo\" jump guard
                }}
                chain tunnelled {{
                    type filter hook input priority 0
                    {tunnel} udp sport != {first_port}-{last_port} drop
                    {tunnel} ip saddr != @hosts drop
                }}
                chain leaving {{
                    type nat hook postrouting priority 100
                    ip saddr {subnet} ip daddr != {range} meta l4proto {{ tcp, udp }} masquerade to :1024-65535
                    ip saddr {subnet} ip daddr != {range} masquerade
                }}
            }}\n"
        );
        let mut add = |set: &str, element: String| {
            let _ = writeln!(script, "add element ip {table} {set} {{ {element} }}");
        };
        hosts.iter().for_each(|host| add("hosts", host.to_string()));
        for Member { address, mark, ports } in *members {
            add("owners", format!("{address} : {mark}"));
            add("peers", format!("{address} . {mark}"));
            ports.iter().for_each(|port| add("open", format!("{address} . {port}")));
        }
        script
    }
}
