//! Hadoop IPC version 9: one connection, from its first bytes to its last call.
//!
//! Invariant: no call reaches a [`Service`] before its caller is known, and until then a
//! connection has one small frame at a time and one deadline. Calls are answered in order.

pub(crate) mod client;
mod connection;
pub(crate) mod digest;
mod handshake;
pub(crate) mod layer;
mod service;
#[cfg(test)]
mod tests;

use std::time::Duration;

use ryarn_ipc::frame::PING;
use ryarn_ipc::wire::MethodHeader;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use self::connection::{Connection, Ended, IO_TIMEOUT, MAX_FRAME_BYTES, bad_frame, late, take};
pub(crate) use self::service::{Call, Identity, Service, invalid_token, reply};
use crate::exception::{Class, Exception};

/// More wait for their turn, within their deadline.
static HANDSHAKES: Semaphore = Semaphore::const_new(1024);

/// What the audit log calls the handshake.
pub(crate) const HANDSHAKE: &str = "Hadoop's handshake";
const PROTOCOL_PREFIX: &str = "org.apache.hadoop.yarn.api.";

/// Returns the refusal with which the connection ended, if any.
pub(crate) async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    service: &impl Service,
) -> Option<Exception> {
    serve_within(IO_TIMEOUT, stream, service).await.filter(Exception::is_refusal)
}

async fn serve_within(
    io_timeout: Duration,
    stream: impl AsyncRead + AsyncWrite + Unpin,
    service: &impl Service,
) -> Ended {
    let mut connection = Connection::new(stream, io_timeout);
    let exception = run(&mut connection, io_timeout, service).await.err()??;
    let _ = connection.send(Err(exception.clone()), true).await;
    // Closing with input unread would reset the connection, and lose that last word.
    let _ = connection.stream.shutdown().await;
    let (mut rest, mut nowhere) =
        (connection.stream.take(MAX_FRAME_BYTES as u64), tokio::io::sink());
    let _ = timeout(Duration::from_secs(1), tokio::io::copy(&mut rest, &mut nowhere)).await;
    Some(exception)
}

async fn run(
    connection: &mut Connection<impl AsyncRead + AsyncWrite + Unpin>,
    io_timeout: Duration,
    service: &impl Service,
) -> Result<(), Ended> {
    let handshake = async {
        let _turn = HANDSHAKES.acquire().await;
        connection.handshake(service).await
    };
    let who = timeout(io_timeout, handshake).await.map_err(|_| late("the handshake"))??;
    loop {
        let frame = connection.receive(MAX_FRAME_BYTES).await?;
        let mut body = &frame[..];
        match connection.request.call {
            PING => continue,
            ..0 => return Err(bad_frame("the handshake is over; send a call")),
            _ => {}
        }
        let MethodHeader { method, protocol, version } = take(&mut body)?;
        let protocol = protocol.strip_prefix(PROTOCOL_PREFIX).unwrap_or(&protocol);
        let answer = match version {
            1 => service.call(&who, Call { protocol, method: &method, body }).await,
            _ => Err(Class::VersionMismatch.says(format!("{protocol} has only version 1"))),
        };
        connection.send(answer, false).await?;
    }
}
