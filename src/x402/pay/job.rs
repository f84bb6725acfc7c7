//! Interprets a seller's responses about an asynchronous job.

use std::time::Duration;

use cedulon_x402::fetch::{
    StreamedResponse,
    http::{StatusCode, header::LOCATION},
};
use serde_json::Value;

use super::peek::{is_event_stream, is_json, peek_json, peek_json_object};

const URL_MEMBERS: [&str; 4] = ["poll_url", "pollUrl", "status_url", "statusUrl"];
const DELAY_MEMBERS: [&str; 2] = ["retryAfterSeconds", "retry_after_seconds"];
const STATE_POINTERS: [&str; 9] = [
    "/status",
    "/state",
    "/status/state",
    "/jobStatus",
    "/job_status",
    "/job/status",
    "/job/state",
    "/data/status",
    "/data/state",
];
/// In lowercase, without separators.
const RUNNING_STATES: [&str; 18] = [
    "accepted",
    "created",
    "enqueued",
    "generating",
    "initializing",
    "inprogress",
    "inqueue",
    "notstarted",
    "pending",
    "processing",
    "queued",
    "running",
    "scheduled",
    "started",
    "starting",
    "submitted",
    "waiting",
    "working",
];
const FAILED_STATES: [&str; 8] = [
    "aborted",
    "canceled",
    "cancelled",
    "error",
    "errored",
    "failed",
    "failure",
    "timedout",
];
/// `success` and `ok` are absent, since an envelope also uses them for the status request itself.
const COMPLETED_STATES: [&str; 5] = ["complete", "completed", "done", "finished", "succeeded"];

/// States that imply neither a running job nor the end of an envelope's nested job.
const SUCCESS_STATES: [&str; 4] = ["ok", "ready", "success", "successful"];
const PROGRESS_MEMBERS: [&str; 4] = ["progress", "percent", "percentage", "percentcomplete"];
/// The other members that describe a job and contain no result, in lowercase without separators.
const METADATA_MEMBERS: &str = "status state jobstatus done id jobid taskid requestid message \
    error eta position queueposition createdat startedat updatedat retryafterseconds";

/// The request that a response belongs to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RequestKind {
    /// The paid request. Its 200 or 201 is a job only if it names a status URL.
    Purchase,
    /// A request to a job's status URL.
    Poll,
    /// A request to the target of a poll's redirect. The result may have a `status` of its own.
    Redirect,
}

/// The status of a job according to a response.
pub(super) enum JobStatus {
    /// The response is the result.
    Finished,
    /// The result needs another request.
    Pending {
        /// The URL to request, if the response names one.
        location: Option<String>,
        /// The delay that the body requests.
        delay: Option<Duration>,
    },
    /// The job ended in this state, without a result.
    Failed(&'static str),
}

/// Returns `response`, with its complete body, and the job's status.
pub(super) fn read_job_status(
    response: StreamedResponse,
    kind: RequestKind,
) -> (StreamedResponse, JobStatus) {
    let is_poll = kind != RequestKind::Purchase;
    let header_location = (response.headers().get(LOCATION))
        .and_then(|value| value.to_str().ok())
        .map(str::to_owned);
    let is_accepted = match response.status() {
        StatusCode::ACCEPTED => true,
        StatusCode::OK | StatusCode::CREATED
            if is_json(response.headers()) || is_poll && !is_event_stream(response.headers()) =>
        {
            false
        }
        StatusCode::FOUND | StatusCode::SEE_OTHER if is_poll && header_location.is_some() => {
            let (location, delay) = (header_location, None);
            return (response, JobStatus::Pending { location, delay });
        }
        _ => return (response, JobStatus::Finished),
    };
    let (response, json) = match is_accepted {
        true => peek_json(response),
        false => peek_json_object(response),
    };
    let body_location = URL_MEMBERS.iter().find_map(|name| json[name].as_str());
    let seconds = DELAY_MEMBERS.iter().find_map(|name| json[name].as_u64());
    let is_status = is_accepted
        || body_location.is_some()
        || kind == RequestKind::Poll
        || is_poll && has_only_metadata(&json);
    let status = match find_state(&json) {
        _ if !is_status => JobStatus::Finished,
        Some(state) if FAILED_STATES.contains(&state) => JobStatus::Failed(state),
        state
            if is_accepted
                || state.map_or_else(
                    || implies_running(&json),
                    |state| RUNNING_STATES.contains(&state),
                ) =>
        {
            JobStatus::Pending {
                location: (body_location.map(str::to_owned))
                    .or(header_location.filter(|_| is_accepted)),
                delay: seconds.map(Duration::from_secs),
            }
        }
        _ => JobStatus::Finished,
    };
    (response, status)
}

/// Returns the first known state in `json`.
fn find_state(json: &Value) -> Option<&'static str> {
    let named_state = STATE_POINTERS.iter().find_map(|pointer| {
        let name = normalize_name(json.pointer(pointer)?.as_str()?);
        (RUNNING_STATES.into_iter())
            .chain(FAILED_STATES)
            .chain(COMPLETED_STATES)
            .find(|known| *known == name)
    });
    named_state.or((json["done"] == false).then_some("running"))
}

/// Returns whether `json`, which has no known state, describes a job that is still running.
fn implies_running(json: &Value) -> bool {
    let has_partial_progress = json.as_object().into_iter().flatten().any(|(name, value)| {
        // Progress is a fraction or a percentage.
        PROGRESS_MEMBERS.contains(&&*normalize_name(name))
            && value
                .as_f64()
                .is_some_and(|value| value < 100.0 && value != 1.0)
    });
    let has_no_result = has_only_metadata(json);
    let has_running_state = STATE_POINTERS.iter().any(|pointer| {
        let state = json.pointer(pointer).and_then(Value::as_str);
        state.map(normalize_name).is_some_and(|state| {
            // A result's `state` may be part of an address, such as Wyoming.
            let is_participle = state.ends_with("ing") && !pointer.ends_with("state");
            !SUCCESS_STATES.contains(&&*state)
                && (is_participle || has_partial_progress || has_no_result)
        })
    });
    json["done"] != true && (has_running_state || has_partial_progress && has_no_result)
}

/// Returns whether `json` is an object with no member that could be a result.
fn has_only_metadata(json: &Value) -> bool {
    json.as_object().is_some_and(|members| {
        members.iter().all(|(name, value)| {
            let normalized = normalize_name(name);
            let mut known_names = METADATA_MEMBERS.split(' ').chain(PROGRESS_MEMBERS);
            value.is_null()
                || URL_MEMBERS.contains(&name.as_str())
                || known_names.any(|known| known == normalized)
        })
    })
}

fn normalize_name(name: &str) -> String {
    name.to_ascii_lowercase().replace(['_', '-', ' '], "")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn find_state_parses_common_status_formats() {
        for (status, expected) in [
            (json!({"status": "IN_PROGRESS"}), Some("inprogress")),
            (json!({"status": {"state": "working"}}), Some("working")),
            (
                json!({"status": "success", "data": {"status": "queued"}}),
                Some("queued"),
            ),
            (
                json!({"status": "completed", "data": {"status": "pending"}}),
                Some("completed"),
            ),
            (
                json!({"name": "operations/7", "done": false}),
                Some("running"),
            ),
            (json!({"job": {"state": "Failed"}}), Some("failed")),
            (json!({"city": "Austin", "state": "Texas"}), None),
        ] {
            assert_eq!(find_state(&status), expected, "{status}");
        }
    }
}
