//! Console login sessions.
//!
//! A session has two secrets: its id, which is in the path of its pages, and a cookie for that path.
//! Another site knows neither, so it cannot forge a request. A browser sends a cookie to every port
//! of a host, where an agent may be listening, but only under the path that the agent cannot guess.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use actix_web::{HttpRequest, http::header};
use cedulon_core::format::{Hash, random_bytes};
use parking_lot::Mutex;

use crate::failure::HttpError;

const COOKIE: &str = "gate-session";
const LIFETIME: Duration = Duration::from_secs(12 * 3600);
const MAX_SESSIONS: usize = 256;

/// The hash of each session's two secrets, and when it began, oldest first.
#[derive(Default)]
pub(super) struct Sessions(Mutex<VecDeque<(Hash, Instant)>>);

impl Sessions {
    /// Creates the session `id` and returns its `Set-Cookie` value. Without `Path`, a browser uses
    /// the request's.
    pub(super) fn begin(&self, id: &str, is_https: bool) -> Result<String, HttpError> {
        let (secret, mut sessions) = (generate_random_id()?, self.0.lock());
        if sessions.len() == MAX_SESSIONS {
            sessions.pop_front();
        }
        sessions.push_back((hash_session(id, &secret), Instant::now()));
        Ok(format!(
            "{COOKIE}={secret}; HttpOnly; SameSite=Strict{}",
            if is_https { "; Secure" } else { "" }
        ))
    }

    pub(super) fn is_open(&self, id: &str, request: &HttpRequest) -> bool {
        let request_hashes = hash_request_cookies(id, request);
        self.0.lock().iter().any(|(session_hash, start_time)| {
            request_hashes.contains(session_hash) && start_time.elapsed() < LIFETIME
        })
    }

    /// Ends every session, and returns the `Set-Cookie` that deletes the caller's cookie. A browser
    /// sends only one session's cookie, so its other sessions cannot be told from another browser's.
    pub(super) fn end_all(&self) -> String {
        self.0.lock().clear();
        format!("{COOKIE}=; Max-Age=0; HttpOnly; SameSite=Strict")
    }
}

pub(super) fn generate_random_id() -> Result<String, HttpError> {
    random_bytes::<16>()
        .map(const_hex::encode)
        .map_err(HttpError::internal)
}

/// Rejects a form whose `Sec-Fetch-Site` header is present and is not `same-origin`.
pub(super) fn check_same_origin(request: &HttpRequest) -> Result<(), HttpError> {
    match request.headers().get("sec-fetch-site") {
        Some(site) if site != "same-origin" => Err(HttpError::new(
            403,
            "forbidden",
            "this form was sent from another site",
        )),
        _ => Ok(()),
    }
}

fn hash_request_cookies(id: &str, request: &HttpRequest) -> Vec<Hash> {
    let headers = request
        .headers()
        .get_all(header::COOKIE)
        .filter_map(|value| value.to_str().ok());
    let cookies = headers
        .flat_map(|value| value.split(';'))
        .filter_map(|cookie| cookie.trim().split_once('='));
    cookies
        .filter(|(name, _)| *name == COOKIE)
        .map(|(_, secret)| hash_session(id, secret))
        .collect()
}

fn hash_session(id: &str, secret: &str) -> Hash {
    Hash::of_parts(&[id.as_bytes(), b";", secret.as_bytes()])
}
