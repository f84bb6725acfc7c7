//! The WebAssembly module that the JavaScript package loads when it is first needed.
//! `src/session.ts` is its only caller.

#[path = "../../convert.rs"]
mod convert;
mod replay;

use std::sync::Arc;

use cedulon_client::{Client, HttpResponse};
use cedulon_core::format::PublicKey;
use js_sys::Uint8Array;
use wasm_bindgen::prelude::*;
use witness_calls::{CallState, Failure, Task};

use self::{
    convert::{build_input, to_exception},
    replay::{Platform, Replay},
};

/// A call that may send requests to a witness.
#[wasm_bindgen]
pub struct Session {
    state: CallState,
    replay: Arc<Replay>,
}

#[wasm_bindgen]
impl Session {
    /// Starts the call `name`.
    ///
    /// # Errors
    ///
    /// Throws `[code, message, report]` if the call fails before its first request.
    #[wasm_bindgen(constructor)]
    pub fn new(
        name: &str,
        options: String,
        files: Vec<Uint8Array>,
        platform: Platform,
    ) -> Result<Session, JsValue> {
        Ok(Self {
            state: witness_calls::start(name, build_input(options, &files))
                .map_err(to_exception)?,
            replay: Arc::new(Replay::new(platform)),
        })
    }

    /// Returns the JSON result, or `None` after passing a request to the platform. The request's
    /// outcome must be passed to [`Self::answered`] or [`Self::failed`] before the next call.
    ///
    /// # Errors
    ///
    /// Throws `[code, message, report]` if the call fails.
    pub fn resume(&mut self) -> Result<Option<String>, JsValue> {
        match &mut self.state {
            CallState::Done(result) => Ok(Some(std::mem::take(result))),
            CallState::NeedsWitness { url, key, task } => {
                run_steps(&self.replay, url, *key, &mut **task).map_err(to_exception)
            }
        }
    }

    /// Records the witness's response to the pending request.
    pub fn answered(
        &self,
        status: u16,
        location: Option<String>,
        retry_after: Option<String>,
        body: Vec<u8>,
    ) {
        self.replay.complete(Ok(HttpResponse {
            status,
            location,
            retry_after,
            body,
        }));
    }

    /// Records that the pending request failed with `cause`.
    pub fn failed(&self, cause: String) {
        self.replay.complete(Err(cause));
    }
}

fn run_steps(
    replay: &Arc<Replay>,
    url: &str,
    key: PublicKey,
    task: &mut dyn Task,
) -> Result<Option<String>, Failure> {
    loop {
        replay.rewind();
        let client = Client::with_host(url, key, replay.clone(), replay.clone())?;
        match task.step(&client) {
            Err(_) if replay.is_waiting() => return Ok(None),
            Ok(None) => replay.clear(),
            result => return result,
        }
    }
}
