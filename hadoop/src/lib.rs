//! Hadoop's dialects. Give [`HadoopProtocols`] to the builder of a ResourceManager of your own.
//! All else in this crate is internal to ryarn.

#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod client_conf;
#[doc(hidden)]
pub mod config;
#[doc(hidden)]
pub mod container;
mod credentials;
mod exception;
mod format;
#[cfg(test)]
mod fuzz;
mod http;
mod ipc;
#[doc(hidden)]
pub mod node;
mod rm;
mod services;
#[doc(hidden)]
pub mod shuffle;
mod submission;
mod view;
#[allow(unreachable_pub, reason = "the generated types are all `pub`")]
mod wire;

use ryarn_resourcemanager::{Builder, Plugin};

/// Serves Hadoop's clients and masters: YARN's IPC protocols, its REST API under `/ws/v1/cluster`,
/// and WebHDFS for the files that they stage.
pub struct HadoopProtocols;

impl Plugin for HadoopProtocols {
    fn install(self, builder: Builder) -> Builder {
        let protocols = rm::Protocols::default();
        builder
            .site(http::Rest)
            .site(http::WebHdfs)
            .site(http::AggregatedLogs)
            .chore(rm::renewer::run)
            .hadoop_ipc(move |api, stream| protocols.clone().serve(api, stream))
    }
}
