//! The operator's console: one page and its forms, which work without JavaScript.
//!
//! Every link is relative, since a proxy may serve the gate under a path of its own.

mod dashboard;
mod spend;

use std::sync::LazyLock;

use actix_web::{
    HttpRequest, HttpResponse, ResponseError,
    http::{StatusCode, header},
    web::{self, Path, Payload, Query, ServiceConfig},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use cedulon_core::{
    format::Hash,
    html::{STYLE as SHARED_STYLE, escape_invisible},
};
use cedulon_issuer::{ExportPeriod, GateError, GateRole};
use maud::{DOCTYPE, Html, html};
use serde::{Deserialize, de::DeserializeOwned};

use super::{
    export,
    service::{HandlerResult, State},
    session, wire,
};
use crate::{body, failure::HttpError};

const MAX_FORM_BYTES: usize = 4096;

/// A browser hashes the parsed text, in which line endings are normalized to LF.
static STYLE: LazyLock<String> = LazyLock::new(|| {
    [SHARED_STYLE, include_str!("console.css")]
        .concat()
        .replace('\r', "")
});

static SCRIPT: LazyLock<String> = LazyLock::new(|| include_str!("session.js").replace('\r', ""));

static SECURITY_POLICY: LazyLock<String> = LazyLock::new(|| {
    let [style, script] =
        [&STYLE, &SCRIPT].map(|text| STANDARD.encode(Hash::of(text.as_bytes()).0));
    format!(
        "default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    )
});

#[derive(Deserialize)]
struct Login {
    token: String,
}

#[derive(Deserialize)]
struct Filter {
    #[serde(default)]
    agent: String,
}

/// A submitted form. `subject` is an approval request's id or an agent's name.
#[derive(Deserialize)]
struct Action {
    verb: Verb,
    subject: Option<String>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Verb {
    Approve,
    Refuse,
    Pause,
    Resume,
    /// Resumes the gate. Its subject is the number of unreceipted payments that the page showed.
    Accept,
    Revoke,
    Logout,
}

pub(super) fn configure(config: &mut ServiceConfig) {
    config
        .service(web::resource("/").get(async || see_other("console")))
        .service(web::resource("/console/").get(async || see_other("../console")))
        .service(web::resource("/console").get(get_login_page))
        .service(web::resource("/console/{session}/login").post(login))
        .service(
            web::resource("/console/{session}/")
                .get(get_dashboard)
                .post(handle_action),
        )
        .service(web::resource("/console/{session}/attempts.csv").get(get_attempts_csv))
        .service(web::resource("/console/{session}/receipt-{nonce}.json").get(get_receipt));
}

/// Generates the session id on the server, which prevents session fixation through a link.
async fn get_login_page(request: HttpRequest) -> HandlerResult {
    let action = format!("console/{}/login", session::generate_random_id()?);
    let body = html! {
        h1 { "Gate console" }
        @if request.query_string() == "wrong" { p.notice.bad role="alert" { "That is not the operator's token." } }
        form.login method="post" action=(action) {
            input hidden autocomplete="username" value="operator";
            label for="token" { "The operator's token, from " code { "operator.token" } " in the gate's folder" }
            input #token type="password" name="token" autocomplete="current-password" required autofocus;
            button.primary { "Log in" }
        }
    };
    Ok(render_document(StatusCode::OK, body))
}

async fn login(
    service: State,
    request: HttpRequest,
    id: Path<String>,
    payload: Payload,
) -> HandlerResult {
    let Login { token } = read_form(&request, payload).await?;
    match service.authorize_token(&request, token.trim().as_bytes(), &[GateRole::Operator]) {
        Err(failure) if failure.0.status == 429 => return Err(failure),
        Err(_) => return Ok(see_other("../../console?wrong")),
        Ok(_) => {}
    }
    let is_https = service.is_https || request.connection_info().scheme() == "https";
    let cookie = service.sessions.begin(&id, is_https)?;
    redirect_with_cookie(cookie)
}

fn redirect_with_cookie(cookie: String) -> HandlerResult {
    let mut response = see_other("./");
    response.headers_mut().insert(
        header::SET_COOKIE,
        cookie.try_into().map_err(HttpError::internal)?,
    );
    Ok(response)
}

async fn get_dashboard(service: State, request: HttpRequest, id: Path<String>) -> HttpResponse {
    let page = async {
        let filter =
            Query::<Filter>::from_query(request.query_string()).map_err(wire::malformed_request)?;
        let overview = service.gate.get_overview().await?;
        let denials = service.counters.lock_denials().clone();
        Ok(render_document(
            StatusCode::OK,
            dashboard::render(&overview, &denials, filter.agent.trim()),
        ))
    };
    with_session(&service, &request, &id, page).await
}

async fn handle_action(
    service: State,
    request: HttpRequest,
    id: Path<String>,
    payload: Payload,
) -> HttpResponse {
    let handler = async {
        let Action { verb, subject } = read_form(&request, payload).await?;
        // The session may have ended while the body was being received.
        if !service.sessions.is_open(&id, &request) {
            return Ok(see_other("../../console"));
        }
        let (gate, subject_text) = (&service.gate, subject.as_deref().unwrap_or_default());
        match verb {
            Verb::Approve | Verb::Refuse => drop(
                gate.decide_approval(subject_text, matches!(verb, Verb::Approve))
                    .await?,
            ),
            Verb::Pause | Verb::Resume => drop(
                gate.set_paused(subject.as_deref(), matches!(verb, Verb::Pause), Some(0))
                    .await?,
            ),
            Verb::Accept => drop(
                gate.set_paused(None, false, Some(subject_text.parse().unwrap_or(0)))
                    .await?,
            ),
            Verb::Revoke => gate.revoke_agent(subject_text).await?,
            Verb::Logout => {
                tracing::info!("the operator logged out of every console session");
                return redirect_with_cookie(service.sessions.end_all());
            }
        }
        tracing::info!(?verb, subject, "the operator used the console");
        Ok(see_other("./"))
    };
    with_session(&service, &request, &id, handler).await
}

async fn get_attempts_csv(service: State, request: HttpRequest, id: Path<String>) -> HttpResponse {
    with_session(
        &service,
        &request,
        &id,
        export::stream_csv(&service, ExportPeriod::default()),
    )
    .await
}

async fn get_receipt(
    service: State,
    request: HttpRequest,
    path: Path<(String, String)>,
) -> HttpResponse {
    let receipt = async {
        let receipt = service.gate.get_attempt(&path.1).await?.presented_receipt();
        Ok(HttpResponse::Ok()
            .insert_header((header::CONTENT_DISPOSITION, "attachment"))
            .json(receipt.ok_or(GateError::UnknownAttempt)?))
    };
    with_session(&service, &request, &path.0, receipt).await
}

/// Runs `handler` if the session `id` is open, and renders its error as a page.
async fn with_session(
    service: &State,
    request: &HttpRequest,
    id: &str,
    handler: impl Future<Output = HandlerResult>,
) -> HttpResponse {
    if !service.sessions.is_open(id, request) {
        return see_other("../../console");
    }
    handler.await.unwrap_or_else(|failure| {
        let body = html! {
            h1 { "That was not done" }
            p.notice.bad role="alert" { (escape_invisible(&failure.0.detail)) }
            p { a href="./" { "Back to the console" } }
        };
        render_document(failure.status_code(), body)
    })
}

async fn read_form<T: DeserializeOwned>(
    request: &HttpRequest,
    payload: Payload,
) -> Result<T, HttpError> {
    session::check_same_origin(request)?;
    let body = body::read_body(
        request,
        payload,
        &["application/x-www-form-urlencoded"],
        MAX_FORM_BYTES,
    )
    .await?;
    serde_urlencoded::from_bytes(&body).map_err(wire::malformed_request)
}

fn see_other(location: &'static str) -> HttpResponse {
    HttpResponse::SeeOther()
        .insert_header((header::LOCATION, location))
        .finish()
}

fn render_document(status: StatusCode, body: Html) -> HttpResponse {
    let markup = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Gate console" }
                style { (Html::from_already_escaped_const(STYLE.as_str())) }
                script { (Html::from_already_escaped_const(SCRIPT.as_str())) }
            }
            body { main { (body) } }
        }
    };
    HttpResponse::build(status)
        .content_type(header::ContentType::html())
        .insert_header((header::CONTENT_SECURITY_POLICY, SECURITY_POLICY.as_str()))
        .insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"))
        .insert_header((header::REFERRER_POLICY, "no-referrer"))
        .insert_header((header::CACHE_CONTROL, "no-store"))
        .body(markup.into_string())
}
