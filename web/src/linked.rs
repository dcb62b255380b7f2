//! How the routes that Hadoop's links lead to meet a browser, which follows a link without a token.

use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use ryarn_common::ApplicationId;
use ryarn_common::links::Links;
use ryarn_common::token::{Secret, Subject, TokenError};
use ryarn_resourcemanager::api::{Api, Peer, Privacy, Refusal};

use crate::document;

/// Whether the answer is to be shown as a page, and is not for a script or a program.
pub(crate) fn wants_page(headers: &HeaderMap) -> bool {
    headers.get(header::ACCEPT).is_some_and(|it| it.as_bytes().starts_with(b"text/html"))
}

/// With the server's own challenge, a browser would ask for a password.
pub(crate) fn without_prompt(mut response: Response) -> Response {
    if response.status() == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

/// A browser's login is kept for the active ResourceManager, so a standby sends it there first.
pub(crate) fn identify(api: &Api, token: Option<Secret>) -> Result<Subject, Refusal> {
    if token.is_none() {
        api.require_active()?;
    }
    api.auth().verify_given(token)
}

/// `AmIpFilter` names this machine as a reverse look-up does. The login and the certificate are for
/// the name that the ResourceManager gives itself.
pub(crate) fn at_own_origin(head: &Parts, path: &str) -> String {
    format!("{}{path}", head.extensions.get().map_or("", Links::origin))
}

/// The same address with TLS, for a request that came in plain text over a network and lost no
/// token on the way. Hadoop's programs begin their links with `http://` on any cluster.
pub(crate) fn with_tls(head: &Parts) -> Option<String> {
    let is_exposed = head.extensions.get::<Peer>()?.privacy() == Privacy::Exposed;
    let location = at_own_origin(head, head.uri.path_and_query()?.as_str());
    (is_exposed && !head.headers.contains_key(header::AUTHORIZATION)).then_some(location)
}

/// A browser is sent ryarn's page, whose script has the login and goes on from there.
pub(crate) fn refuse(head: &Parts, refusal: Refusal) -> Response {
    if let Some(location) = with_tls(head) {
        return Redirect::temporary(&location).into_response();
    }
    if refusal == TokenError::Missing.into() && wants_page(&head.headers) {
        return without_prompt(document::response(StatusCode::UNAUTHORIZED));
    }
    let response = refusal.into_response();
    if is_browser(&head.headers) { without_prompt(response) } else { response }
}

/// A page can change neither of these headers, but only secure origins are sent the first.
pub(crate) fn is_browser(headers: &HeaderMap) -> bool {
    headers.contains_key("sec-fetch-site")
        || headers.get(header::USER_AGENT).is_some_and(|it| it.as_bytes().starts_with(b"Mozilla/"))
}

/// Admits only a viewer's token for this application. `what` is what the route serves of it.
pub(crate) fn identify_viewer(
    api: &Api,
    token: Option<Secret>,
    asked: ApplicationId,
    what: &str,
) -> Result<Subject, Refusal> {
    match api.auth().verify_given(token)? {
        subject @ Subject::Viewer { application, .. } if application == asked => Ok(subject),
        _ => Err(Refusal::Unauthenticated(format!("the token is not for the {what} of {asked}"))),
    }
}
