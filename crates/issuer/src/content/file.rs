//! One stored response: its file and its download progress.
//!
//! The file contains three little-endian `u64`s, then the head as JSON, then the body. The numbers
//! are the length of the head, the length of the complete body, and the number of body bytes sent
//! to a client. The last two are `u64::MAX` until they are known.

use std::{
    fs::File,
    io::{self, ErrorKind},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use serde::{Deserialize, Serialize};
use tokio::sync::watch;

const VERSION: u32 = 1;
const HEAD_LENGTH_OFFSET: u64 = 0;
const BODY_LENGTH_OFFSET: u64 = 8;
const SENT_BYTES_OFFSET: u64 = 16;
const HEAD_OFFSET: u64 = 24;
const UNKNOWN: u64 = u64::MAX;
const MAX_HEAD_BYTES: u64 = 1 << 20;

/// The status and headers of a seller's response.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ContentHead {
    version: u32,
    /// The HTTP status.
    pub status: u16,
    /// The headers, with their names in lowercase.
    pub headers: Vec<(String, String)>,
    /// The time at which the response began to arrive.
    pub received_ms: u64,
}

/// The length and download state of a body.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BodyProgress {
    /// This many bytes have arrived, and more may come.
    Downloading(u64),
    /// The body is complete, with this length.
    Complete(u64),
    /// The body was truncated after this many bytes.
    Partial(u64),
}

/// A stored response from a seller. Can be read while it is still downloading.
#[derive(Clone)]
pub struct Content {
    head: Arc<ContentHead>,
    file: Arc<File>,
    body_offset: u64,
    progress_receiver: watch::Receiver<BodyProgress>,
}

/// Writes the body of a [`Content`]. If it is dropped before [`Self::finish`], the body is partial.
pub(super) struct Appender {
    pub content: Content,
    progress_sender: watch::Sender<BodyProgress>,
}

impl ContentHead {
    /// Creates the head of a response that began to arrive at `received_ms`.
    pub fn new(status: u16, headers: Vec<(String, String)>, received_ms: u64) -> Self {
        Self {
            version: VERSION,
            status,
            headers,
            received_ms,
        }
    }

    /// Returns the value of the first header called `name`.
    pub fn header(&self, name: &str) -> Option<&str> {
        let header = self
            .headers
            .iter()
            .find(|(header_name, _)| header_name == name);
        header.map(|(_, value)| value.as_str())
    }

    /// Returns the body length that the seller declared.
    pub fn content_length(&self) -> Option<u64> {
        self.header("content-length")?.parse().ok()
    }

    /// Returns the length at which the response is complete. A 202 may represent a job that never
    /// finished.
    fn complete_length(&self) -> Option<u64> {
        self.content_length().filter(|_| self.status != 202)
    }
}

impl BodyProgress {
    /// Returns the number of readable bytes.
    pub fn bytes(self) -> u64 {
        let (Self::Downloading(bytes) | Self::Complete(bytes) | Self::Partial(bytes)) = self;
        bytes
    }
}

impl Content {
    /// Opens the file at `path`. The body is complete only if the file has its full length, so a
    /// crash leaves it partial.
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(path)?;
        let mut json = vec![0; read_u64(&file, HEAD_LENGTH_OFFSET)?.min(MAX_HEAD_BYTES) as usize];
        file.read_exact_at(&mut json, HEAD_OFFSET)?;
        let head: ContentHead = serde_json::from_slice(&json)?;
        if head.version != VERSION {
            return Err(io::Error::new(
                ErrorKind::Unsupported,
                format!(
                    "a later release wrote content version {}; upgrade",
                    head.version
                ),
            ));
        }
        let body_offset = HEAD_OFFSET + json.len() as u64;
        let progress = match file.metadata()?.len() - body_offset {
            bytes if bytes == read_u64(&file, BODY_LENGTH_OFFSET)? => BodyProgress::Complete(bytes),
            bytes => BodyProgress::Partial(bytes),
        };
        Ok(Self {
            head: head.into(),
            file: file.into(),
            body_offset,
            progress_receiver: watch::channel(progress).1,
        })
    }

    /// Returns the status and headers.
    pub fn head(&self) -> &ContentHead {
        &self.head
    }

    /// Returns the current download progress of the body.
    pub fn progress(&self) -> BodyProgress {
        *self.progress_receiver.borrow()
    }

    /// Returns whether the response has a 2xx status and a complete body.
    pub fn is_delivered(&self) -> bool {
        (200..300).contains(&self.head.status)
            && matches!(self.progress(), BodyProgress::Complete(_))
    }

    /// Waits until the body has more than `offset` bytes, or has ended.
    pub async fn wait_for_bytes(&mut self, offset: u64) -> BodyProgress {
        let is_past = |extent: &BodyProgress| !matches!(extent, BodyProgress::Downloading(bytes) if *bytes <= offset);
        let _ = self.progress_receiver.wait_for(is_past).await;
        self.progress()
    }

    /// Returns up to `limit` downloaded bytes of the body, starting at `offset`.
    ///
    /// # Errors
    ///
    /// Fails if the file cannot be read.
    pub fn read(&self, offset: u64, limit: u64) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.progress().bytes().saturating_sub(offset).min(limit) as usize];
        self.file
            .read_exact_at(&mut bytes, self.body_offset.saturating_add(offset))?;
        Ok(bytes)
    }

    /// Records that a client has been sent the first `bytes` of the body. The write is not synced:
    /// losing it makes a later request a replay, never a second payment.
    pub fn record_sent_bytes(&self, bytes: u64) {
        if self.read_sent_bytes().is_none_or(|sent| sent < bytes) {
            let _ = self
                .file
                .write_all_at(&bytes.to_le_bytes(), SENT_BYTES_OFFSET);
        }
    }

    /// Resets the sent byte count, for a client that did not read what it was sent.
    pub fn reset_sent_bytes(&self) {
        let _ = self
            .file
            .write_all_at(&UNKNOWN.to_le_bytes(), SENT_BYTES_OFFSET);
    }

    /// Returns whether the response [is delivered](Self::is_delivered) and a client has been sent
    /// all of it.
    pub fn is_fully_sent(&self) -> bool {
        self.is_delivered() && self.read_sent_bytes() == Some(self.progress().bytes())
    }

    /// Returns when the download from the seller, or to a client, last made progress.
    pub fn get_modified_ms(&self) -> io::Result<u64> {
        let since_epoch = self.file.metadata()?.modified()?.duration_since(UNIX_EPOCH);
        Ok(since_epoch.unwrap_or_default().as_millis() as u64)
    }

    /// Sets the time that [`Self::get_modified_ms`] returns to now.
    pub fn update_modified_time(&self) {
        let _ = self.file.set_modified(SystemTime::now());
    }

    fn read_sent_bytes(&self) -> Option<u64> {
        read_u64(&self.file, SENT_BYTES_OFFSET)
            .ok()
            .filter(|sent| *sent != UNKNOWN)
    }
}

impl Appender {
    pub(super) fn create(path: &Path, head: ContentHead) -> io::Result<Self> {
        let file = File::options()
            .read(true)
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(path)?;
        let json = serde_json::to_vec(&head)?;
        let numbers = [
            json.len() as u64,
            head.complete_length().unwrap_or(UNKNOWN),
            UNKNOWN,
        ];
        file.write_all_at(
            &[numbers.map(u64::to_le_bytes).as_flattened(), &json].concat(),
            0,
        )?;
        let (sender, extent) = watch::channel(BodyProgress::Downloading(0));
        let content = Content {
            head: head.into(),
            file: file.into(),
            body_offset: HEAD_OFFSET + json.len() as u64,
            progress_receiver: extent,
        };
        Ok(Self {
            content,
            progress_sender: sender,
        })
    }

    pub(super) fn file_bytes(&self) -> u64 {
        self.content.body_offset + self.content.progress().bytes()
    }

    pub(super) fn append(&self, bytes: &[u8]) -> io::Result<()> {
        self.content.file.write_all_at(bytes, self.file_bytes())?;
        let total = self.content.progress().bytes() + bytes.len() as u64;
        // A client acts as soon as it has the declared length, so the body must then be complete.
        self.progress_sender
            .send_replace(match self.content.head.complete_length() {
                Some(length) if length == total => BodyProgress::Complete(total),
                _ => BodyProgress::Downloading(total),
            });
        Ok(())
    }

    /// Ends the body, and syncs the file. Readers do not wait for the sync.
    pub(super) fn finish(self, is_complete: bool) -> io::Result<()> {
        let (file, bytes) = (self.content.file.clone(), self.content.progress().bytes());
        if is_complete {
            file.write_all_at(&bytes.to_le_bytes(), BODY_LENGTH_OFFSET)?;
            self.progress_sender
                .send_replace(BodyProgress::Complete(bytes));
        }
        self.content.update_modified_time();
        drop(self);
        file.sync_data()
    }
}

impl Drop for Appender {
    fn drop(&mut self) {
        if let BodyProgress::Downloading(bytes) = self.content.progress() {
            self.progress_sender
                .send_replace(BodyProgress::Partial(bytes));
        }
    }
}

fn read_u64(file: &File, offset: u64) -> io::Result<u64> {
    let mut bytes = [0; 8];
    file.read_exact_at(&mut bytes, offset)
        .map(|()| u64::from_le_bytes(bytes))
}
