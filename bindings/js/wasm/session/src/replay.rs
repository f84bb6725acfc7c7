//! Runs the library's blocking client over JavaScript's asynchronous `fetch`.
//!
//! A step runs until it needs a response that has not arrived, and then fails. When the response
//! arrives, the step reruns from its start with the recorded values: responses, times, nonces and
//! stored heads. It therefore takes the same code path, repeats no side effect, and advances by one
//! request. A step has few requests, so the repeated work is small.

use std::{
    any::Any,
    error::Error,
    io,
    path::PathBuf,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use cedulon_client::{HeadStore, HeadStoreError, Host, HttpRequest, HttpResponse};
use cedulon_core::format::{PublicKey, SignError};
use wasm_bindgen::prelude::*;

#[wasm_bindgen]
extern "C" {
    /// `Platform` in `src/session.ts`.
    pub type Platform;

    #[wasm_bindgen(method)]
    fn request(
        this: &Platform,
        url: &str,
        content_type: Option<&str>,
        body: &[u8],
        delay_ms: f64,
        wait_ms: f64,
        timeout_ms: f64,
        max_bytes: f64,
    );
    #[wasm_bindgen(method)]
    fn now(this: &Platform) -> f64;
    #[wasm_bindgen(method)]
    fn steady(this: &Platform) -> f64;
    #[wasm_bindgen(method)]
    fn random(this: &Platform, bytes: &mut [u8]);
    #[wasm_bindgen(method)]
    fn path(this: &Platform, witness: &str, name: &str) -> String;
    #[wasm_bindgen(method, catch)]
    fn read(this: &Platform, witness: &str, name: &str) -> Result<Option<String>, js_sys::Error>;
    #[wasm_bindgen(method)]
    fn write(this: &Platform, witness: &str, name: &str, text: &str) -> bool;
    #[wasm_bindgen(method, js_name = isWritable)]
    fn is_writable(this: &Platform, witness: &str) -> bool;
}

pub(crate) struct Replay {
    platform: Platform,
    recording: Mutex<Recording>,
}

#[derive(Default)]
struct Recording {
    /// The values returned to the step, in order.
    values: Vec<Box<dyn Any + Send>>,
    position: usize,
    /// Whether a request is in flight. If so, the rest of this run is discarded.
    is_waiting: bool,
    /// How long to wait before the next request.
    delay: Duration,
}

impl Replay {
    pub(crate) fn new(platform: Platform) -> Self {
        let tape = Mutex::default();
        Self {
            platform,
            recording: tape,
        }
    }

    pub(crate) fn rewind(&self) {
        self.lock_recording().position = 0;
    }

    pub(crate) fn clear(&self) {
        *self.lock_recording() = Recording::default();
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.lock_recording().is_waiting
    }

    pub(crate) fn complete(&self, outcome: Result<HttpResponse, String>) {
        let mut recording = self.lock_recording();
        recording.values.push(Box::new(outcome));
        (recording.is_waiting, recording.delay) = (false, Duration::ZERO);
    }

    fn lock_recording(&self) -> MutexGuard<'_, Recording> {
        self.recording
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    fn next_recorded_value<T: Clone + 'static>(&self) -> Option<T> {
        let mut recording = self.lock_recording();
        let value = recording
            .values
            .get(recording.position)?
            .downcast_ref()
            .cloned();
        recording.position += 1;
        assert!(
            value.is_some(),
            "a replayed step diverged from its recording"
        );
        value
    }

    /// Runs `effect` and records its result on the first run of the step; returns the recorded
    /// result on replays.
    fn record_or_replay<T: Clone + Send + 'static>(&self, effect: impl FnOnce() -> T) -> T {
        if let Some(value) = self.next_recorded_value() {
            return value;
        }
        let value = effect();
        let mut recording = self.lock_recording();
        if !recording.is_waiting {
            recording.values.push(Box::new(value.clone()));
            recording.position += 1;
        }
        value
    }
}

impl Host for Replay {
    fn send(
        &self,
        request: &HttpRequest<'_>,
    ) -> Result<HttpResponse, Box<dyn Error + Send + Sync>> {
        if let Some(outcome) = self.next_recorded_value::<Result<HttpResponse, String>>() {
            return Ok(outcome?);
        }
        let mut recording = self.lock_recording();
        if !std::mem::replace(&mut recording.is_waiting, true) {
            let ms = |duration: Duration| duration.as_millis() as f64;
            let (content_type, body) = request.body.unzip();
            self.platform.request(
                request.url,
                content_type,
                body.unwrap_or_default(),
                ms(recording.delay),
                ms(request.response_timeout),
                ms(HttpRequest::TIMEOUT),
                HttpRequest::MAX_RESPONSE_BYTES as f64,
            );
        }
        Err("the response is pending".into())
    }

    fn sleep(&self, duration: Duration) {
        self.record_or_replay(|| self.lock_recording().delay += duration);
    }

    fn now_ms(&self) -> u64 {
        self.record_or_replay(|| self.platform.now() as u64)
    }

    fn elapsed(&self) -> Duration {
        self.record_or_replay(|| Duration::from_millis(self.platform.steady() as u64))
    }

    fn nonce(&self) -> Result<[u8; 16], SignError> {
        Ok(self.record_or_replay(|| {
            let mut nonce = [0; 16];
            self.platform.random(&mut nonce);
            nonce
        }))
    }
}

impl HeadStore for Replay {
    fn read(
        &self,
        witness: &PublicKey,
        name: &str,
    ) -> Result<Option<(PathBuf, Vec<u8>)>, HeadStoreError> {
        let witness = witness.to_string();
        let path = PathBuf::from(self.platform.path(&witness, name));
        let read =
            || (self.platform.read(&witness, name)).map_err(|error| String::from(error.message()));
        match self.record_or_replay(read) {
            Ok(text) => Ok(text.map(|text| (path, text.into()))),
            Err(cause) => Err(HeadStoreError::Unreadable(path, io::Error::other(cause))),
        }
    }

    fn write(&self, witness: &PublicKey, name: &str, text: &str) -> Option<PathBuf> {
        let witness = witness.to_string();
        let is_written = self
            .record_or_replay(|| !self.is_waiting() && self.platform.write(&witness, name, text));
        is_written.then(|| self.platform.path(&witness, name).into())
    }

    fn is_writable(&self, witness: &PublicKey) -> bool {
        self.record_or_replay(|| self.platform.is_writable(&witness.to_string()))
    }
}
