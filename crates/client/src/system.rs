//! The client's platform implementation: OS sockets, clocks and the state directory.

use std::{
    any::Any,
    error::Error,
    io::ErrorKind,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use cedulon_core::{
    clock,
    format::{
        PublicKey, SignError, cbor,
        cbor::{DecodeMode, Fields},
        random_bytes,
    },
};
use cedulon_storage::{
    disk,
    disk::{Access, DirectoryLock},
    state::{StateDirectory, StateRole},
};
use ureq::Agent;

use super::{
    Client, ClientError, HeadStore, HeadStoreError, Host, HttpRequest, HttpResponse,
    http::HttpClient,
};
use crate::net;

const MAX_IDLE_CONNECTIONS: usize = 64;
const MAX_FILE_BYTES: u64 = 4 << 20;

impl Client {
    /// Returns a client for the witness at `url`, with `key` pinned.
    ///
    /// # Errors
    ///
    /// Returns [`ClientError::InvalidUrl`] if `url` is not an HTTP or HTTPS URL.
    pub fn new(url: &str, key: PublicKey) -> Result<Self, ClientError> {
        Ok(Self {
            pinned_key_state: StateDirectory::from_environment().ok(),
            ..Self::from_parts(
                SystemHost::create_http_client(url)?,
                key,
                open_default_store(),
            )
        })
    }

    /// Returns a client that trusts the witness's key on first use. The default state directory
    /// records that key.
    ///
    /// # Errors
    ///
    /// Returns [`ClientError::KeyChanged`] if a different key is recorded, and another
    /// [`ClientError`] if a request fails.
    pub fn unpinned(url: &str) -> Result<Self, ClientError> {
        let mut client = Self::new(url, Self::fetch_presented_key(url)?)?;
        if let Some(state) = client.pinned_key_state.take() {
            client.check_known_keys(&state)?;
        }
        Ok(client)
    }

    /// Returns the key that the witness at `url` presents as its current one, unverified.
    ///
    /// # Errors
    ///
    /// Returns a [`ClientError`] if the request fails or the key set has no Ed25519 key.
    pub fn fetch_presented_key(url: &str) -> Result<PublicKey, ClientError> {
        let http = SystemHost::create_http_client(url)?;
        let keys = http.get(".well-known/scitt-keys")?;
        let first_key = cbor::decode(&keys, DecodeMode::Lenient)
            .ok()
            .and_then(|keys| {
                let key = Fields::from_value(keys.as_array()?.first()?, "").ok()?;
                Some(PublicKey::Ed25519(key.get(-2)?.as_hash()?.0))
            });
        first_key.ok_or(ClientError::Malformed("no Ed25519 key in the key set"))
    }

    /// Persists the witness's tree heads in `state` instead of the default state directory.
    pub fn with_state(self, state: StateDirectory) -> Self {
        Self {
            pinned_key_state: Some(state.clone()),
            ..Self::from_parts(self.http, self.key, Some(Arc::new(state)))
        }
    }
}

fn open_default_store() -> Option<Arc<dyn HeadStore>> {
    Some(Arc::new(StateDirectory::from_environment().ok()?))
}

struct SystemHost {
    agent: Agent,
    start: Instant,
}

impl SystemHost {
    fn create_http_client(url: &str) -> Result<HttpClient, ClientError> {
        let config = net::build_config(HttpRequest::TIMEOUT)
            .max_idle_connections(MAX_IDLE_CONNECTIONS)
            .max_idle_connections_per_host(MAX_IDLE_CONNECTIONS);
        let (agent, start) = (net::build_agent(config), Instant::now());
        HttpClient::new(url, Arc::new(Self { agent, start }))
    }
}

impl Host for SystemHost {
    fn send(
        &self,
        request: &HttpRequest<'_>,
    ) -> Result<HttpResponse, Box<dyn Error + Send + Sync>> {
        let timeout = Some(request.response_timeout);
        let mut response = match request.body {
            None => {
                let get = self.agent.get(request.url).config();
                let get = get.timeout_connect(timeout).timeout_recv_response(timeout);
                get.build().call()?
            }
            Some((content_type, body)) => {
                let post = self.agent.post(request.url).config();
                let post = post.timeout_connect(timeout).timeout_recv_response(timeout);
                post.build().content_type(content_type).send(body)?
            }
        };
        let body = response.body_mut().with_config();
        let body = body.limit(HttpRequest::MAX_RESPONSE_BYTES).read_to_vec()?;
        let header = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
        Ok(HttpResponse {
            status: response.status().as_u16(),
            location: header("location"),
            retry_after: header("retry-after"),
            body,
        })
    }

    fn sleep(&self, duration: Duration) {
        std::thread::sleep(duration);
    }

    fn now_ms(&self) -> u64 {
        clock::now_ms()
    }

    fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    fn nonce(&self) -> Result<[u8; 16], SignError> {
        random_bytes()
    }
}

impl HeadStore for StateDirectory {
    fn read(
        &self,
        witness: &PublicKey,
        name: &str,
    ) -> Result<Option<(PathBuf, Vec<u8>)>, HeadStoreError> {
        let Ok(path) = self
            .ensure_dir(StateRole::Client, witness)
            .map(|dir| dir.join(name))
        else {
            return Ok(None);
        };
        match disk::read(&path, MAX_FILE_BYTES) {
            Ok(bytes) => Ok(Some((path, bytes))),
            Err(error) if error.cause.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(HeadStoreError::Unreadable(path, error.cause)),
        }
    }

    fn write(&self, witness: &PublicKey, name: &str, text: &str) -> Option<PathBuf> {
        let path = self.ensure_dir(StateRole::Client, witness).ok()?.join(name);
        disk::replace(&path, text.as_bytes(), Access::Shared).ok()?;
        Some(path)
    }

    fn is_writable(&self, witness: &PublicKey) -> bool {
        (self.ensure_dir(StateRole::Client, witness))
            .is_ok_and(|dir| disk::create_temp_file(&dir.join("probe"), Access::Shared).is_ok())
    }

    fn lock(&self, witness: &PublicKey) -> Option<Box<dyn Any>> {
        let dir = self.ensure_dir(StateRole::Client, witness).ok()?;
        Some(Box::new(DirectoryLock::acquire_blocking(&dir).ok()?))
    }

    fn may_contain_other_keys(&self, witness: &PublicKey) -> bool {
        let dir = self.ensure_dir(StateRole::Client, witness).ok();
        let key_dirs = dir.and_then(|dir| dir.parent()?.read_dir().ok());
        key_dirs.is_some_and(|key_dirs| key_dirs.count() > 1)
    }
}
