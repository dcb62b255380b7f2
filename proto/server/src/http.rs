//! A small HTTP server, for a daemon that only answers a few paths, and the token of a request.

use std::convert::Infallible;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hyper::header::{self, HeaderMap, HeaderValue};
pub use hyper::http::request::Parts;
use hyper::server::conn::http1;
use hyper::service::service_fn;
pub use hyper::{Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use ryarn_common::token::Secret;

use crate::connection::Connection;
use crate::metrics;

const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_HEAD_BYTES: usize = 64 << 10;

/// The bearer token, or the password of HTTP Basic.
pub fn token(headers: &HeaderMap) -> Option<Secret> {
    let header = String::from_utf8_lossy(headers.get(header::AUTHORIZATION)?.as_bytes());
    let (scheme, credentials) = header.trim().split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(Secret::new(credentials.trim())),
        "basic" => {
            // What cannot be decoded goes on as a damaged token, which is what the caller is told.
            let pair = BASE64.decode(credentials.trim()).unwrap_or_default();
            let pair = String::from_utf8_lossy(&pair);
            Some(Secret::new(pair.rsplit(':').next().unwrap_or_default().trim()))
        }
        _ => None,
    }
}

/// An answer in plain text, which may be metrics.
pub fn text(status: StatusCode, text: String) -> Response<String> {
    let response = Response::builder().status(status).header("content-type", metrics::CONTENT_TYPE);
    response.body(text).expect("its headers are fixed")
}

/// Sends the caller to this address, with the same method.
pub fn redirect(location: &str) -> Response<String> {
    let mut response = text(StatusCode::TEMPORARY_REDIRECT, format!("this is at {location}\n"));
    response.headers_mut().extend(location.parse().map(|it| (header::LOCATION, it)));
    response
}

/// Answers one request, and closes the connection.
pub async fn serve_once<F>(connection: Connection, answer: impl Fn(Parts) -> F)
where
    F: Future<Output = Response<String>>,
{
    let service = service_fn(|request: hyper::Request<_>| {
        let answered = answer(request.into_parts().0);
        async {
            let mut response = answered.await;
            let never = HeaderValue::from_static("nosniff");
            response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, never);
            Ok::<_, Infallible>(response)
        }
    });
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT);
    server.max_buf_size(MAX_HEAD_BYTES).keep_alive(false);
    let _ = server.serve_connection(TokioIo::new(connection), service).await;
}

/// The same with text, given the request's path and its token.
pub(crate) async fn answer_once<F>(
    connection: Connection,
    answer: impl Fn(String, Option<Secret>) -> F,
) where
    F: Future<Output = (StatusCode, String)>,
{
    let answer = |head: Parts| {
        let answered = answer(head.uri.path().into(), token(&head.headers));
        async {
            let (status, body) = answered.await;
            text(status, body)
        }
    };
    serve_once(connection, answer).await;
}
