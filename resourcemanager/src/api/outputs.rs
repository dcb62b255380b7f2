//! Tasks' outputs: taking them from nodes, and serving them to those who may have them.

use bytes::Bytes;
use ryarn_common::{ApplicationId, ContainerId, KeptOutputs, NodeId, TaskOutputs};
use tokio_stream::Stream;

use super::archives::{Delivery, unreadable};
use super::files::{Download, stream_file};
use super::{Api, Caller, Refusal};

impl Api {
    /// Returns once the archive is durable. `pieces` must end with an error if it is cut short.
    pub(crate) async fn keep_outputs(
        &self,
        node: NodeId,
        container: ContainerId,
        task: String,
        pieces: impl Stream<Item = Result<Bytes, Refusal>>,
    ) -> Result<(), Refusal> {
        if !TaskOutputs::is_task_name(&task) {
            let rule = "name its group with letters, digits, `-`, `_` and `.`";
            return Err(Refusal::Invalid(format!("task {task:?} cannot have outputs; {rule}")));
        }
        let (user, is_bound_to_a_share, epoch) =
            self.engine.ask(move |core| core.deliverer_on(&node, container)).await??;
        let (archives, delivery) =
            (&self.shared.archives, Delivery { container, task, user, is_bound_to_a_share });
        let user_of = |id| async move {
            self.application(&Caller::itself(), id).await.ok().map(|it| it.user)
        };
        let kept = match archives.count(epoch, user_of).await {
            Ok(()) => archives.write(delivery, pieces).await,
            refused => refused,
        };
        archives.note(container, &kept);
        kept
    }

    /// Says only why finished tasks are waiting, which costs no look at the store.
    pub async fn explain_outputs(
        &self,
        caller: &Caller,
        id: ApplicationId,
    ) -> Result<KeptOutputs, Refusal> {
        self.require_reading(caller, id).await?;
        let mut kept = KeptOutputs::default();
        kept.obstacle = self.shared.archives.obstacle(id);
        Ok(kept)
    }

    /// For those who may read the application's logs.
    pub async fn outputs(
        &self,
        caller: &Caller,
        id: ApplicationId,
    ) -> Result<KeptOutputs, Refusal> {
        let mut kept = self.explain_outputs(caller, id).await?;
        kept.tasks = self.shared.archives.list(id).await?;
        Ok(kept)
    }

    /// One run's gzipped tar, for the same callers.
    pub async fn read_outputs(
        &self,
        caller: &Caller,
        task: String,
        container: ContainerId,
    ) -> Result<Download, Refusal> {
        self.require_reading(caller, container.application()).await?;
        let missing = Refusal::NotFound(format!("the cluster has no outputs of {container}"));
        if !TaskOutputs::is_task_name(&task) {
            return Err(missing);
        }
        let file = self.shared.archives.open(task, container).await?;
        Ok(stream_file(file.ok_or(missing)?, |error| unreadable(error.into())))
    }

    pub(crate) async fn remove_outputs(
        &self,
        caller: &Caller,
        id: ApplicationId,
    ) -> Result<(), Refusal> {
        let verb = "remove the outputs of";
        self.require_modifying(caller, id, verb).await?;
        if !self.application(caller, id).await?.state.is_final() {
            return Err(Refusal::Conflict(format!(
                "{id} has not ended; wait for that, or kill it"
            )));
        }
        self.shared.archives.remove(id).await?.map_err(unreadable)?;
        self.audit_change(caller, &format!("{verb} {id}")).await;
        Ok(())
    }
}
