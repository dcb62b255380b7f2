//! An unmanaged application, and its master's stream, straight on AMRM.

use anyhow::Result;
use ryarn_client::Client;
use ryarn_common::protocol::{Held, MasterNotice, MasterUpdate, Register};
use ryarn_common::token::Secret;
use ryarn_common::{AppSpec, Resources};
use ryarn_net::transport::{self, Backoff, MAX_STATE_BYTES};
use ryarn_proto::v1::am_rm_client::AmRmClient;
use ryarn_proto::{Wire, decode, v1};
use tokio::sync::mpsc;
use tokio_stream::StreamExt;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Status, Streaming};

pub(crate) struct Application {
    address: String,
    token: Secret,
}

pub(crate) struct Stream {
    updates: mpsc::UnboundedSender<MasterUpdate>,
    notices: Streaming<v1::MasterNotice>,
    grants_seen: u64,
}

impl Application {
    pub(crate) async fn submit(client: &Client, address: &str) -> Result<Self> {
        let mut spec = AppSpec::new("stand-in", Default::default(), Resources::default());
        spec.unmanaged = true;
        let token = Secret::new(client.master_token(client.submit(spec).await?).await?);
        Ok(Self { address: address.into(), token })
    }

    /// Tries until the ResourceManager answers, and returns its first notice too.
    pub(crate) async fn register(&self, held: Vec<Held>) -> Result<(Stream, MasterNotice)> {
        let mut backoff = Backoff::default();
        loop {
            match self.try_register(held.clone()).await {
                Err(status) if transport::is_transient(&status) => backoff.wait().await,
                outcome => return Ok(outcome?),
            }
        }
    }

    async fn try_register(&self, held: Vec<Held>) -> Result<(Stream, MasterNotice), Status> {
        let (updates, outgoing) = mpsc::unbounded_channel();
        let _ =
            updates.send(MasterUpdate { register: Some(Register { held }), ..Default::default() });
        let outgoing = UnboundedReceiverStream::new(outgoing).map(Wire::to_wire);
        let mut rm = AmRmClient::new(transport::channel(&self.address, &self.token)?)
            .max_decoding_message_size(MAX_STATE_BYTES);
        let notices = rm.attend(transport::authorized(outgoing, &self.token)).await?.into_inner();
        let mut stream = Stream { updates, notices, grants_seen: 0 };
        let first = stream.next().await?;
        Ok((stream, first))
    }
}

impl Stream {
    /// If the stream has broken, `next` says so.
    pub(crate) fn send(&self, fill: impl FnOnce(&mut MasterUpdate)) {
        let mut update = MasterUpdate { grants_seen: self.grants_seen, ..MasterUpdate::default() };
        fill(&mut update);
        let _ = self.updates.send(update);
    }

    pub(crate) async fn next(&mut self) -> Result<MasterNotice, Status> {
        let closed = || Status::unavailable("a master's stream was closed");
        let notice: MasterNotice = decode(self.notices.message().await?.ok_or_else(closed)?)?;
        if let Some(refusal) = notice.refusals.first() {
            return Err(Status::invalid_argument(&refusal.message));
        }
        self.grants_seen = notice.grants.last().map_or(self.grants_seen, |it| it.sequence);
        Ok(notice)
    }
}
