//! Keeps the node's stream to the active ResourceManager open, and looks for one for ever.
//!
//! Invariant: each stream gets a new channel for its updates, whose first one registers. No
//! command is passed on from a ResourceManager older than one that the node has met.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::anyhow;
use ryarn_common::protocol::{NodeCommands, NodeRegistered, NodeUpdate};
use ryarn_common::token::TokenError;
use ryarn_net::locator::{Locator, Target};
use ryarn_net::transport::{self, Backoff, MAX_STATE_BYTES};
use ryarn_proto::v1::resource_tracker_client::ResourceTrackerClient;
use ryarn_proto::{Wire, decode};
use tokio::sync::{mpsc, watch};
use tokio_stream::StreamExt;
use tokio_stream::wrappers::ReceiverStream;
use tonic::transport::Channel;
use tonic::{Code, Status};

use crate::fence::Fence;
use crate::inbox::Input;

/// While these wait to be sent, further changes gather in the core.
const QUEUED_UPDATES: usize = 4;
/// How often the node looks whether a cleaner has removed the fence's file.
const FENCE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
#[error(
    "this node's token has been revoked, so it has ended its containers; `ryarn cluster join` \
     or `ryarn token create --node` gets it another"
)]
pub(crate) struct Expelled;

pub(crate) struct Tracker {
    pub(crate) locator: Locator,
    /// For fetching files.
    pub(crate) channel: watch::Sender<Option<Channel>>,
    pub(crate) inbox: mpsc::Sender<Input>,
    pub(crate) fence: Fence,
    pub(crate) fence_file: PathBuf,
    /// It grows with the cluster, so that a large one does not return all at once.
    pub(crate) reconnect_within: Duration,
}

impl Tracker {
    /// Returns only if trying again cannot help.
    pub(crate) async fn run(mut self) -> anyhow::Error {
        let (mut backoff, mut complained_of) = (Backoff::default(), None);
        loop {
            let (target, mut has_registered) = (self.locator.target(), false);
            let status = self.track(&target, &mut has_registered).await;
            let (address, cause) = (&target.address, transport::cause(&status));
            if matches!(status.code(), Code::Unauthenticated | Code::PermissionDenied) {
                if cause.contains(&TokenError::Revoked.to_string()) {
                    return Expelled.into();
                }
                return anyhow!("the ResourceManager at {address} refused this node: {cause}");
            }
            let _ = self.inbox.send(Input::Disconnected).await;
            if has_registered {
                (backoff, complained_of) = (Backoff::default(), None);
            }
            self.locator.recover(&target, &mut backoff).await;
            if self.fence.epoch > 0 && (has_registered || self.locator.target().address != *address)
            {
                Backoff::spread().await;
            }
            tokio::time::sleep(self.reconnect_within.mul_f64(fastrand::f64())).await;
            if self.inbox.is_closed() {
                return anyhow!("the node has stopped");
            }
            if complained_of.replace(status.code()) != Some(status.code()) {
                tracing::warn!(
                    "no ResourceManager at {address}: {cause}; containers go on, and the node keeps trying"
                );
            }
        }
    }

    fn raise_fence(&mut self, registered: &NodeRegistered) -> Result<(), Status> {
        let file = self.fence_file.display();
        let Some(fence) = self.fence.admit(registered) else {
            return Err(Status::failed_precondition(format!(
                "a newer one has replaced it. If its state was restored from a backup, remove \
                 {file} and start this node again"
            )));
        };
        // A full disk must not keep the node from reporting that it is full.
        if fence != self.fence
            && let Err(error) = fence.save(&self.fence_file)
        {
            tracing::warn!("cannot write {file}: {error}");
        }
        self.fence = fence;
        Ok(())
    }

    /// Runs one stream, and returns why it ended.
    async fn track(&mut self, target: &Target, has_registered: &mut bool) -> Status {
        let (locator, Target { address, channel }) = (self.locator.clone(), target);
        let (updates, outgoing) = mpsc::channel::<NodeUpdate>(QUEUED_UPDATES);
        let stream = async {
            let gone = |_| Status::cancelled("the node is stopping");
            self.inbox.send(Input::Connecting(updates)).await.map_err(gone)?;
            let outgoing = ReceiverStream::new(outgoing).map(Wire::to_wire);
            let mut client = ResourceTrackerClient::new(channel.clone())
                .max_decoding_message_size(MAX_STATE_BYTES)
                .max_encoding_message_size(MAX_STATE_BYTES);
            let call = client.track(transport::authorized(outgoing, &locator.token()));
            let mut incoming = call.await?.into_inner();
            let mut checks = tokio::time::interval(FENCE_INTERVAL);
            loop {
                let message = tokio::select! {
                    message = incoming.message() => message?,
                    // Only while it is registered, since an operator removes the file of a node
                    // that refuses a restored ResourceManager.
                    _ = checks.tick(), if *has_registered => {
                        if !self.fence_file.exists() {
                            let _ = self.fence.save(&self.fence_file);
                        }
                        continue;
                    }
                };
                let Some(commands) = message else { break };
                let commands: NodeCommands = decode(commands)?;
                if let Some(registered) = &commands.registered {
                    self.raise_fence(registered)?;
                    tracing::info!("registered with the ResourceManager at {address}");
                    // A connection of its own, so that a slow download holds up no command.
                    self.channel.send_replace(Some(transport::channel(address, &locator.token())?));
                    (*has_registered, self.reconnect_within) = (true, registered.reconnect_within);
                    // Masters are told of every ResourceManager that the node has heard of.
                    locator.scout();
                }
                self.inbox.send(Input::Commands(commands)).await.map_err(gone)?;
            }
            Ok(Status::unavailable("it closed the connection"))
        };
        locator.follow(target, stream).await.unwrap_or_else(|status| status)
    }
}
