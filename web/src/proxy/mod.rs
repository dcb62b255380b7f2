//! The web proxy, which shows a master's own pages at the ResourceManager's address.
//!
//! A program sends its token to `/proxy/APP/`. A browser is sent ryarn's page there, which trades
//! the login for a token for this one application, and goes on to `/view/TOKEN/proxy/APP/`.
//!
//! Invariant: all that a master sends is sandboxed, so that it has no origin, and reaches neither
//! ryarn's storage nor another application's page. A sandboxed page is sent no cookies, which is why
//! its token is in its address.
//! Invariant: nothing that a browser adds by itself lets a request through to a master.

mod address;
mod forward;
mod listener;
mod notice;
mod rewrite;

use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{any, get};
use axum::{Extension, Router};
use ryarn_common::token::{Secret, Subject, TokenError};
use ryarn_resourcemanager::Builder;
use ryarn_resourcemanager::api::{Api, Caller, Peer, Refusal};
use ryarn_resourcemanager::web::{self, QuestionTurn, Site, viewers};
use serde_json::json;

use self::address::{Address, MasterPage};
use self::listener::Listeners;
use self::notice::Notice;
use crate::answer::{Answer, answer, parse};
use crate::linked;

/// It lacks `allow-same-origin`. A window that escapes has its own address's rules.
const SANDBOX: &str = "sandbox allow-scripts allow-forms allow-modals allow-downloads allow-popups \
    allow-popups-to-escape-sandbox";
const VIEW_LIFETIME: std::time::Duration = std::time::Duration::from_secs(12 * 3600);
/// A sandboxed page's own requests come from the origin `null`. Flink's ask for credentials.
const OPEN_TO_THE_PAGE: [(HeaderName, &str); 2] = [
    (header::ACCESS_CONTROL_ALLOW_ORIGIN, "null"),
    (header::ACCESS_CONTROL_ALLOW_CREDENTIALS, "true"),
];

pub(crate) fn install(builder: Builder) -> Builder {
    let listeners = Arc::new(Listeners::default());
    builder.site(ForPrograms(listeners.clone())).site(ForBrowsers(listeners)).site(Public)
}

fn routes_to_masters(paths: &[&str], api: &Api, listeners: &Arc<Listeners>) -> Router {
    let routes = paths.iter().fold(Router::new(), |routes, path| routes.route(path, any(serve)));
    routes.with_state((api.clone(), listeners.clone()))
}

/// `/proxy/APP/`, and the pages of Hadoop's own daemons to which masters link.
struct ForPrograms(Arc<Listeners>);

#[async_trait::async_trait]
impl Site for ForPrograms {
    fn routes(&self, api: &Api) -> Router {
        let paths = ["/proxy/{app}", "/proxy/{app}/", "/proxy/{app}/{*rest}"];
        let to_own_page = async |Path(id): Path<String>| {
            parse(&id.replacen("job_", "application_", 1))
                .map(|id| Redirect::temporary(&notice::own_page(id)))
        };
        let routes =
            routes_to_masters(&paths, api, &self.0).route("/cluster/app/{app}", get(to_own_page));
        routes.route("/jobhistory/job/{job}", get(to_own_page))
    }

    /// Spark kills a job on a GET, so a password that a browser remembers would let any page do that.
    fn heeds_authorization(&self, headers: &HeaderMap) -> bool {
        let value = headers.get(header::AUTHORIZATION).map(HeaderValue::as_bytes);
        !linked::is_browser(headers) || value.is_some_and(|it| it.starts_with(b"Bearer "))
    }

    async fn identify(
        &self,
        api: &Api,
        _: &Uri,
        token: Option<Secret>,
    ) -> Result<Subject, Refusal> {
        linked::identify(api, token)
    }

    fn refuse_request(&self, head: &Parts, refusal: Refusal) -> Response {
        let Ok(address) = Address::read(&head.uri) else { return linked::refuse(head, refusal) };
        // Of several ResourceManagers, `AmIpFilter` sends people to the first that answers this with 200.
        let is_probe = head.uri.path() == address.base() && web::token(&head.headers).is_none();
        if is_probe && !matches!(refusal, Refusal::Standby { .. } | Refusal::Unavailable(_)) {
            let next = linked::with_tls(head).unwrap_or(address.in_the_open());
            let text = format!("this is the web proxy; go on to {next}\n");
            return ([(header::REFRESH, format!("0; url={next}"))], text).into_response();
        }
        let has_no_token =
            refusal == TokenError::Missing.into() || linked::with_tls(head).is_some();
        if address.is_redirected && has_no_token {
            return Redirect::temporary(&linked::at_own_origin(head, &address.in_the_open()))
                .into_response();
        }
        linked::refuse(head, refusal)
    }
}

/// `/view/TOKEN/proxy/APP/`. Spark's scripts find their base by the word `proxy`.
struct ForBrowsers(Arc<Listeners>);

#[async_trait::async_trait]
impl Site for ForBrowsers {
    fn routes(&self, api: &Api) -> Router {
        let paths = ["", "/", "/{*rest}"].map(|it| format!("/view/{{token}}/proxy/{{app}}{it}"));
        routes_to_masters(&paths.each_ref().map(String::as_str), api, &self.0)
    }

    fn token_in(&self, uri: &Uri) -> Option<Secret> {
        Address::read(uri).ok()?.token.map(Secret::new)
    }

    fn heeds_authorization(&self, _: &HeaderMap) -> bool {
        false
    }

    async fn identify(
        &self,
        api: &Api,
        uri: &Uri,
        token: Option<Secret>,
    ) -> Result<Subject, Refusal> {
        let asked = Address::read(uri)?.application;
        linked::identify_viewer(api, token, asked, "pages")
    }

    fn serves_viewers(&self) -> bool {
        true
    }

    /// An address that is old, or was somebody else's, leads to the viewer's own login.
    fn refuse_request(&self, head: &Parts, refusal: Refusal) -> Response {
        match (Address::read(&head.uri), &refusal) {
            (Ok(address), Refusal::Unauthenticated(_)) if linked::wants_page(&head.headers) => {
                (Extension(refusal), Redirect::temporary(&address.in_the_open())).into_response()
            }
            _ => {
                (OPEN_TO_THE_PAGE, linked::without_prompt(refusal.into_response())).into_response()
            }
        }
    }
}

/// The script that the proxy adds to each page, and the way from YARN's menu to ryarn's page.
struct Public;

impl Site for Public {
    fn routes(&self, _: &Api) -> Router {
        let kind = [(header::CONTENT_TYPE, "text/javascript")];
        let script = (kind, include_str!("../../page/sandboxed.js"));
        let menu = [
            ("/cluster/cluster", "/"),
            ("/cluster/apps", "/#/applications"),
            ("/cluster/nodes", "/#/nodes"),
            ("/cluster/scheduler", "/#/queues"),
        ];
        let routes = Router::new().route(rewrite::SCRIPT_PATH, get(script));
        menu.iter().fold(routes, |all, (from, to)| all.route(from, get(Redirect::temporary(to))))
    }

    fn is_public(&self) -> bool {
        true
    }
}

/// Gives ryarn's page the address at which this browser may see an application's own.
pub(crate) async fn grant_view(
    State(api): State<Api>,
    Extension(caller): Extension<Caller>,
    Extension(peer): Extension<Peer>,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Answer {
    let id = parse(&id)?;
    require(api.rights(&caller, id).await?[1], &caller, format!("open the pages of {id}"))?;
    let token = viewers::viewer_token(
        &api,
        &web::token(&headers).unwrap_or_default(),
        id,
        &peer,
        VIEW_LIFETIME,
    )?;
    answer(json!({ "base": format!("{}/", address::base(Some(token.expose()), id)) }))
}

fn require(has_right: bool, caller: &Caller, action: String) -> Result<(), Refusal> {
    let user = &caller.user;
    let denial =
        format!("permission denied: {user} may not {action}; ask its submitter or an admin");
    has_right.then_some(()).ok_or(Refusal::Denied(denial))
}

async fn serve(
    State((api, listeners)): State<(Api, Arc<Listeners>)>,
    Extension(caller): Extension<Caller>,
    uri: Uri,
    request: Request,
) -> Result<Response, Refusal> {
    let (address, as_page) = (Address::read(&uri)?, linked::wants_page(request.headers()));
    let mut response = if address.is_redirected || address.rest.is_empty() {
        // Relative links need the slash.
        Redirect::temporary(&address.whole()).into_response()
    } else if request.method() == Method::OPTIONS {
        allow_all_asked(request.headers())
    } else {
        let passed = pass_on((&api, &caller), &listeners, &address, request).await;
        passed.unwrap_or_else(|it| it.into_response(address.application, as_page))
    };
    let headers = response.headers_mut();
    headers.append(header::CONTENT_SECURITY_POLICY, HeaderValue::from_static(SANDBOX));
    headers.insert(header::REFERRER_POLICY, HeaderValue::from_static("no-referrer"));
    let opening = address.token.map(|_| OPEN_TO_THE_PAGE);
    Ok((opening, linked::without_prompt(response)).into_response())
}

/// The answer to a browser's question of what a page may send. The request itself is checked.
fn allow_all_asked(asked: &HeaderMap) -> Response {
    let names = [
        (header::ACCESS_CONTROL_REQUEST_METHOD, header::ACCESS_CONTROL_ALLOW_METHODS),
        (header::ACCESS_CONTROL_REQUEST_HEADERS, header::ACCESS_CONTROL_ALLOW_HEADERS),
    ];
    let allowed = names.into_iter().filter_map(|(from, to)| Some((to, asked.get(from)?.clone())));
    (StatusCode::NO_CONTENT, HeaderMap::from_iter(allowed)).into_response()
}

async fn pass_on(
    (api, caller): (&Api, &Caller),
    listeners: &Listeners,
    address: &Address<'_>,
    request: Request,
) -> Result<Response, Notice> {
    let id = address.application;
    let (app, [may_change, may_read]) =
        tokio::try_join!(api.application(caller, id), api.rights(caller, id))?;
    require(may_read, caller, format!("open the pages of {id}"))?;
    let is_change = !request.method().is_safe() || address.stops_work();
    require(may_change || !is_change, caller, format!("change {id} through its pages"))?;
    let page = MasterPage::of(&app)?;
    let turn = request.extensions().get::<QuestionTurn>();
    let listener = listeners.find((api, caller), turn, &app, &page).await?;
    forward::forward(listener, &page, address, &caller.user, request).await
}
