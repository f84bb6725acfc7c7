//! Ed25519 keys in hardware, accessed through PKCS#11.
//!
//! A private key file may contain a PKCS#11 URI instead of the key.

mod session;
mod uri;

use std::{
    io,
    mem::ManuallyDrop,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc::{self, SyncSender},
    },
    time::{Duration, Instant},
};

use cedulon_core::format::{KeyError, PublicKey, SecretKey, SignError, Signer};
use parking_lot::Mutex;
use zeroize::Zeroizing;

use self::session::Connection;
pub use self::uri::UriError;
use crate::{disk, disk::DiskError};

/// The timeout of a signature, including its time in the queue.
const SIGN_TIMEOUT: Duration = Duration::from_secs(3);
/// A network HSM can be slow to load and log in.
const OPEN_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_QUEUED_REQUESTS: usize = 256;
const MAX_KEY_FILE_BYTES: u64 = 64 << 10;

/// An error in opening a key or signing with a token.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TokenError {
    /// The text is neither a key nor a URI.
    #[error("{0}, nor a PKCS#11 URI")]
    NotAKey(#[from] KeyError),
    /// The URI is invalid.
    #[error(transparent)]
    Uri(#[from] UriError),
    /// The PIN file cannot be read.
    #[error(transparent)]
    PinFile(#[from] DiskError),
    /// The token's library cannot be loaded, or has failed.
    #[error("the PKCS#11 library failed: {0}")]
    Library(#[from] cryptoki::error::Error),
    /// The token is absent.
    #[error("no token that the PKCS#11 URI names is present")]
    NoToken,
    /// The token does not contain the key.
    #[error(
        "the token has no Ed25519 key pair that matches the PKCS#11 URI; check that the URI specifies the PIN"
    )]
    NoKey,
    /// The URI matches more than one token or key.
    #[error("the PKCS#11 URI matches several {0}; add attributes until it matches one")]
    Ambiguous(&'static str),
    /// The token rejected the PIN.
    #[error("the token rejected the PIN; it is not retried, so that the token does not lock")]
    WrongPin,
    /// The private key does not match the public key that was read at the start.
    #[error(
        "the token's signature does not verify under the public key that the PKCS#11 URI names"
    )]
    InvalidSignature,
    /// The token did not respond within the timeout.
    #[error("the token did not respond in time")]
    Timeout,
    /// The token's worker thread cannot be started.
    #[error(transparent)]
    Thread(#[from] io::Error),
}

/// An error in loading a signer from a private key file.
#[derive(Debug, thiserror::Error)]
pub enum KeyFileError {
    /// The file cannot be read.
    #[error(transparent)]
    Disk(#[from] DiskError),
    /// The file contains neither a valid key nor the URI of a usable one.
    #[error("{}: {}", .0.display(), .1)]
    Invalid(PathBuf, #[source] TokenError),
}

/// Returns the signer in the file at `path`, as [`open_key`] parses it.
///
/// # Errors
///
/// Returns a [`KeyFileError`] if the file cannot be read or the key cannot be opened.
pub fn open_key_file(path: &Path) -> Result<Arc<dyn Signer>, KeyFileError> {
    let text = Zeroizing::new(disk::read_text(path, MAX_KEY_FILE_BYTES)?);
    open_key(&text).map_err(|cause| KeyFileError::Invalid(path.into(), cause))
}

/// Returns the signer in `text`: an Ed25519 key in PKCS#8 PEM, or a PKCS#11 URI.
///
/// # Errors
///
/// Returns a [`TokenError`] if `text` is invalid or the token cannot be opened.
pub fn open_key(text: &str) -> Result<Arc<dyn Signer>, TokenError> {
    Ok(match is_uri(text) {
        true => Arc::new(TokenKey::open(text)?),
        false => Arc::new(SecretKey::from_pem(text)?),
    })
}

/// Returns whether `text` starts with the `pkcs11:` scheme.
pub fn is_uri(text: &str) -> bool {
    text.trim_start().starts_with(uri::SCHEME)
}

/// An Ed25519 key on a PKCS#11 token.
///
/// One worker thread makes all calls to the token. If the token hangs, the first callers time out
/// after 3 s and later callers fail immediately. Signing resumes when the token recovers.
pub struct TokenKey {
    key: PublicKey,
    requests: SyncSender<SignRequest>,
    /// The deadline of the request in progress.
    active_deadline: Arc<Mutex<Option<Instant>>>,
    /// The length of the longest message that the token has signed.
    max_signed_bytes: AtomicUsize,
}

struct SignRequest {
    message: Vec<u8>,
    deadline: Instant,
    response_sender: SyncSender<Result<Vec<u8>, TokenError>>,
}

impl TokenKey {
    /// Logs in to the token that `uri` identifies, reads the public key, and returns the signer.
    ///
    /// # Errors
    ///
    /// Returns a [`TokenError`] if `uri` is invalid, the login fails, no unique key matches, or the
    /// token times out.
    pub fn open(uri: &str) -> Result<Self, TokenError> {
        let uri = uri.parse()?;
        let (requests, request_receiver) = mpsc::sync_channel::<SignRequest>(MAX_QUEUED_REQUESTS);
        let (key_sender, key_receiver) = mpsc::sync_channel(1);
        let active_deadline = Arc::<Mutex<_>>::default();
        let worker_deadline = active_deadline.clone();
        let set_deadline = move |deadline| *worker_deadline.lock() = deadline;
        let run_worker = move || {
            // Never drop the connection: the process may be exiting, and the library's exit handler
            // races with any call.
            let mut connection = ManuallyDrop::new(Connection::new(uri));
            let key = match connection.read_public_key() {
                Ok(key) => key,
                Err(error) => return drop(key_sender.send(Err(error))),
            };
            let _ = key_sender.send(Ok(key));
            for request in request_receiver
                .iter()
                .filter(|request| Instant::now() < request.deadline)
            {
                set_deadline(Some(request.deadline));
                let signature = connection.sign(&key, &request.message);
                set_deadline(None);
                let _ = request.response_sender.send(signature);
            }
        };
        std::thread::Builder::new()
            .name("pkcs11".into())
            .spawn(run_worker)?;
        let key = key_receiver
            .recv_timeout(OPEN_TIMEOUT)
            .map_err(|_| TokenError::Timeout)??;
        Ok(Self {
            key,
            requests,
            active_deadline,
            max_signed_bytes: AtomicUsize::default(),
        })
    }

    fn request_signature(&self, message: &[u8]) -> Result<Vec<u8>, TokenError> {
        let active_deadline = *self.active_deadline.lock();
        if active_deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Err(TokenError::Timeout);
        }
        let (response_sender, response_receiver) = mpsc::sync_channel(1);
        let request = SignRequest {
            message: message.into(),
            deadline: Instant::now() + SIGN_TIMEOUT,
            response_sender,
        };
        (self.requests.try_send(request)).map_err(|_| TokenError::Timeout)?;
        response_receiver
            .recv_timeout(SIGN_TIMEOUT)
            .map_err(|_| TokenError::Timeout)?
    }
}

impl Signer for TokenKey {
    fn public_key(&self) -> PublicKey {
        self.key
    }

    fn sign(&self, message: &[u8]) -> Result<[u8; 64], SignError> {
        let signature = self.request_signature(message).map_err(SignError::new)?;
        self.max_signed_bytes.fetch_max(message.len(), Relaxed);
        (signature.try_into()).map_err(|_| SignError::new("the token's signature is not 64 bytes"))
    }

    /// [`Self::sign`] has already verified the signature.
    fn sign_verified(&self, message: &[u8]) -> Result<[u8; 64], SignError> {
        self.sign(message)
    }

    fn has_message_limit(&self) -> bool {
        true
    }

    fn check_message_length(&self, byte_count: usize) -> Result<(), SignError> {
        match byte_count > self.max_signed_bytes.load(Relaxed) {
            true => self.sign(&vec![0; byte_count]).map(drop),
            false => Ok(()),
        }
    }
}
