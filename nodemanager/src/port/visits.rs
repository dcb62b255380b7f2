//! The ContainerVisits service: finds the container that a visitor's token names.

use std::time::Duration;

use nix::unistd::Pid;
use ryarn_common::ports::port_variable;
use ryarn_common::token::Subject;
use ryarn_common::{ContainerId, ContainerState, Ports};
use ryarn_proto::v1;
use ryarn_proto::v1::container_visits_server::ContainerVisits;
use ryarn_server::guard::{Admitted, wrong_kind};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, Streaming};

use super::server::Server;
use super::{exec, forward};
use crate::files::read_json;
use crate::inbox::Input;
use crate::jail::Running;
use crate::keeper::processes::Family;
use crate::sandbox::Sandbox;

/// How soon a visit ends once its container has.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);

type Outgoing<T> = ReceiverStream<Result<T, Status>>;

struct Visited {
    sandbox: Sandbox,
    ports: Ports,
    program: Running,
}

impl Server {
    async fn visited(&self, subject: Subject) -> Result<Visited, Status> {
        let Subject::Visitor(container) = subject else {
            return Err(Status::permission_denied(wrong_kind("a visitor's")));
        };
        let status = self.status(container).await?;
        let sandbox = self.ask(|reply| Input::Sandbox { container, reply }).await?;
        let not_running = || {
            Status::failed_precondition(format!(
                "{container} is {}; only a running one can be entered",
                status.state
            ))
        };
        let (first, sandbox) = status.pid.zip(sandbox).ok_or_else(not_running)?;
        let first = Pid::from_raw(first as i32);
        // An init lets nobody look into it, and its eldest child is the program.
        let program = if sandbox.has_root() {
            Family::now().children(first).first().copied()
        } else {
            Some(first)
        };
        let program = Running::open(program.unwrap_or(first)).map_err(|_| not_running())?;
        Ok(Visited { sandbox, ports: status.ports, program })
    }

    async fn has_ended(&self, container: ContainerId) {
        while self.status(container).await.is_ok_and(|it| it.state == ContainerState::Running) {
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }
}

#[async_trait::async_trait]
impl ContainerVisits for Server {
    type ExecStream = Outgoing<v1::ExecOutput>;

    async fn exec(
        &self,
        request: Request<Streaming<v1::ExecInput>>,
    ) -> Result<Response<Self::ExecStream>, Status> {
        let (subject, mut inputs) =
            (Admitted::of(&request).claims.subject.clone(), request.into_inner());
        let first = inputs.message().await?.unwrap_or_default();
        let Visited { sandbox, ports, program } = self.visited(subject).await?;
        let (container, record, has_root) =
            (sandbox.container(), self.layout.launch_of(sandbox.folder), sandbox.has_root());
        let start = move || {
            let mut entry = match read_json(&record) {
                Some(entry) => entry,
                None if has_root => {
                    let cause =
                        "its node has no record of how it was started; try again, or restart it";
                    return Err(Status::failed_precondition(cause));
                }
                None => program.guess_entry().map_err(exec::cannot_enter)?,
            };
            entry
                .env
                .extend(ports.iter().map(|(name, port)| (port_variable(name), port.to_string())));
            exec::Session::start(program, entry, first)
        };
        let session = tokio::task::spawn_blocking(start)
            .await
            .map_err(|it| exec::cannot_enter(it.into()))??;
        let ((out, stream), this) = (mpsc::channel(2), self.clone());
        tokio::spawn(async move { session.serve(inputs, out, this.has_ended(container)).await });
        Ok(Response::new(ReceiverStream::new(stream)))
    }

    type ForwardStream = Outgoing<v1::Forwarded>;

    async fn forward(
        &self,
        request: Request<Streaming<v1::Forwarded>>,
    ) -> Result<Response<Self::ForwardStream>, Status> {
        let (subject, mut inputs) =
            (Admitted::of(&request).claims.subject.clone(), request.into_inner());
        let port = ryarn_proto::decode(inputs.message().await?.unwrap_or_default().port)?;
        let Visited { sandbox, program, .. } = self.visited(subject).await?;
        let connection = forward::dial(&sandbox, program, port).await?;
        let ((out, stream), stopped) = (mpsc::channel(2), self.stopped.clone());
        tokio::spawn(async move {
            stopped.run_until_cancelled(forward::relay(connection, inputs, out)).await
        });
        Ok(Response::new(ReceiverStream::new(stream)))
    }
}
