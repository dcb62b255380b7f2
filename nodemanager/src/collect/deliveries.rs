//! Sends the outputs of successful containers to the ResourceManager.
//!
//! Invariant: a container with outputs is reported as a success only once they are durable there.
//! Until then it keeps its folder and its room, for however long the ResourceManager cannot take them.

use std::collections::{HashMap, HashSet};
use std::io::{self, BufWriter, Write};
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use ryarn_common::{ApplicationId, ContainerId, Exit, ExitStatus};
use ryarn_net::transport::{self, CHUNK_BYTES, authorized};
use ryarn_proto::v1::output_delivery_client::OutputDeliveryClient;
use ryarn_proto::{Wire, v1};
use tokio::sync::{Semaphore, mpsc};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout_at};
use tokio_stream::wrappers::ReceiverStream;
use tonic::Code;

use super::{Outputs, harvest};
use crate::keeper::protocol::Record;
use crate::layout::Layout;
use crate::provisioning::Provisioning;
use crate::sandbox::Sandbox;

/// Each takes a thread and a few descriptors.
const MOST_AT_ONCE: usize = 4;
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(5))
    .without_max_times();
/// After a call has failed, the packing has this long to say that it was the cause.
const PACKING_TIMEOUT: Duration = Duration::from_secs(5);

pub(crate) struct Deliveries {
    courier: Courier,
    under_way: JoinSet<(ContainerId, Exit)>,
    cutters: HashMap<ContainerId, mpsc::UnboundedSender<(Exit, Instant)>>,
}

#[derive(Clone)]
struct Courier {
    layout: Layout,
    rm: Provisioning,
    turns: Arc<Semaphore>,
}

impl Deliveries {
    pub(crate) fn new(layout: Layout, rm: Provisioning) -> Self {
        let courier = Courier { layout, rm, turns: Arc::new(Semaphore::new(MOST_AT_ONCE)) };
        Self { courier, under_way: JoinSet::new(), cutters: HashMap::new() }
    }

    /// The container's real exit comes from [`Self::next`].
    pub(crate) fn begin(&mut self, sandbox: Sandbox, mut exit: Exit) {
        let (id, courier, (cutter, mut cuts)) =
            (sandbox.container(), self.courier.clone(), mpsc::unbounded_channel());
        self.cutters.insert(id, cutter);
        self.under_way.spawn(async move {
            let cut = async {
                let (exit, mut end) = cuts.recv().await?;
                while let Ok(later) = timeout_at(end, cuts.recv()).await {
                    end = end.min(later?.1);
                }
                Some(exit)
            };
            let failure = tokio::select! {
                outcome = courier.deliver(Arc::new(sandbox)) => outcome.err(),
                Some(exit) = cut => Some(exit),
            };
            if let Some(failure) = failure {
                (exit.status, exit.diagnostics) = (failure.status, failure.diagnostics);
            }
            (id, exit)
        });
    }

    /// The first stop decides the exit. A later one can only shorten the grace.
    pub(crate) fn cut(&mut self, container: ContainerId, exit: Exit, grace: Duration) {
        if let Some(cutter) = self.cutters.get(&container) {
            let _ = cutter.send((exit, Instant::now() + grace));
        }
    }

    /// It can be cancelled without loss. It is `None` while no delivery is under way.
    pub(crate) async fn next(&mut self) -> Option<(ContainerId, Exit)> {
        let (container, exit) = self.under_way.join_next().await?.ok()?;
        self.cutters.remove(&container);
        Some((container, exit))
    }

    /// The keeper knows only how the processes ended. If an earlier NodeManager has noted an end in
    /// the logs, that stands. The other deliveries begin again, and their records lose their exits.
    pub(crate) fn resume(
        &mut self,
        records: &mut [Record],
        logs: &HashMap<ApplicationId, Outputs>,
    ) -> HashSet<ContainerId> {
        let ends = logs.values().flat_map(|it| &it.ends);
        let noted = HashMap::<_, _>::from_iter(ends.map(|it| (it.container, it.status)));
        for record in records.iter_mut().filter(|it| it.sandbox.has_outputs()) {
            let Some(mut exit) = record.exit.take_if(|it| it.is_success()) else { continue };
            match noted.get(&record.sandbox.container()) {
                Some(status) => {
                    exit.status = *status;
                    record.exit = Some(exit);
                }
                None => self.begin(Sandbox::clone(&record.sandbox), exit),
            }
        }
        self.cutters.keys().copied().collect()
    }
}

impl Courier {
    async fn deliver(self, sandbox: Arc<Sandbox>) -> Result<(), Exit> {
        let (mut registrations, mut pauses) = (self.rm.channel.clone(), BACKOFF.build());
        loop {
            let channel = registrations.borrow_and_update().clone();
            if let Some(channel) = channel {
                let is_kept = tokio::select! {
                    is_kept = self.send(channel, sandbox.clone()) => is_kept?,
                    // The one that was asked may be frozen.
                    Ok(()) = registrations.changed() => continue,
                };
                if is_kept {
                    return Ok(());
                }
            }
            tokio::time::sleep(pauses.next().unwrap_or_default()).await;
        }
    }

    /// Returns false if it is worth another try.
    async fn send(
        &self,
        channel: tonic::transport::Channel,
        sandbox: Arc<Sandbox>,
    ) -> Result<bool, Exit> {
        let _turn = self.turns.acquire().await;
        let (layout, (pieces, stream)) = (self.layout.clone(), mpsc::channel(2));
        let first = v1::OutputPiece {
            node: self.rm.node.to_string(),
            container: sandbox.container().to_wire(),
            task: sandbox.task.as_ref().map_or("master".into(), |it| it.key.to_string()),
            ..Default::default()
        };
        let packing = tokio::task::spawn_blocking(move || {
            let sender = PieceSender(pieces);
            sender.send(first)?;
            harvest::pack(&layout, &sandbox, BufWriter::with_capacity(CHUNK_BYTES, &sender))?;
            sender.send(v1::OutputPiece { is_last: true, ..Default::default() })
        });
        let request = authorized(ReceiverStream::new(stream), &self.rm.locator.token());
        let Err(status) = OutputDeliveryClient::new(channel).keep_outputs(request).await else {
            return Ok(true);
        };
        let cause = transport::cause(&status);
        match status.code() {
            Code::InvalidArgument | Code::Unimplemented => {
                return Err(Exit::new(ExitStatus::NO_OUTPUT, cause));
            }
            // The ResourceManager has no room, or has yet to hear of the container again. If it has
            // given the container up, it will have it stopped.
            Code::ResourceExhausted | Code::FailedPrecondition => return Ok(false),
            _ => {}
        }
        match tokio::time::timeout(PACKING_TIMEOUT, packing).await {
            Ok(Ok(Err(error))) if error.kind() != io::ErrorKind::BrokenPipe => {
                Err(Exit::new(ExitStatus::NO_OUTPUT, error.to_string()))
            }
            _ => Ok(false),
        }
    }
}

struct PieceSender(mpsc::Sender<v1::OutputPiece>);

impl PieceSender {
    fn send(&self, piece: v1::OutputPiece) -> io::Result<()> {
        self.0.blocking_send(piece).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

impl Write for &PieceSender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let data = &bytes[..bytes.len().min(CHUNK_BYTES)];
        self.send(v1::OutputPiece { data: data.to_vec().into(), ..Default::default() })?;
        Ok(data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
