//! What the routes share: how they read an id, and how they answer.

use axum::body::{Body, Bytes};
use ryarn_common::{ParseError, Time};
use ryarn_resourcemanager::api::Refusal;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

pub(crate) type Answer = Result<axum::Json<Value>, Refusal>;
pub(crate) type Sender = mpsc::Sender<Result<Bytes, Refusal>>;

/// Adds the time, so that a browser whose clock is wrong shows ages right.
pub(crate) fn answer(mut value: Value) -> Answer {
    value["now"] = json!(Time::wall());
    Ok(axum::Json(value))
}

pub(crate) fn parse<T: std::str::FromStr<Err = ParseError>>(text: &str) -> Result<T, Refusal> {
    text.parse().map_err(|error: ParseError| Refusal::NotFound(error.to_string()))
}

/// A body that `copy` writes as the client takes it. It breaks off if that fails.
pub(crate) fn streamed<F>(copy: impl FnOnce(Sender) -> F) -> Body
where
    F: Future<Output = Result<(), Refusal>> + Send + 'static,
{
    let (out, pieces) = mpsc::channel(1);
    let copying = copy(out.clone());
    tokio::spawn(async move {
        if let Err(refusal) = copying.await {
            let _ = out.send(Err(refusal)).await;
        }
    });
    Body::from_stream(ReceiverStream::new(pieces))
}
