//! Stores sellers' responses in the content store, under the requesting agent.

use std::{io, sync::Arc};

use cedulon_core::clock::now_ms;
use cedulon_issuer::{Content, ContentHead, ContentStore, ContentWriter, Denial, Reason};
use cedulon_x402::fetch::http::HeaderMap;

use super::{exchange::ResponseSink, in_flight::InFlightPurchase};

/// One agent's view of a content store.
#[derive(Clone)]
pub(super) struct AgentContentStore {
    pub store: Arc<ContentStore>,
    /// The agent's id in the books.
    pub agent: String,
    /// Whether the gate has other agents, for which capacity must be reserved.
    pub is_shared: bool,
}

impl AgentContentStore {
    /// Returns the content `id`, or `None` if it is missing or unreadable. That never causes a
    /// second payment.
    pub(super) fn get(&self, id: &str) -> Option<Content> {
        let result = self
            .store
            .get(&ContentStore::build_file_name(&self.agent, id)?);
        result
            .inspect_err(|error| tracing::error!(%error, id, "failed to read stored content"))
            .ok()?
    }

    pub(super) fn reserve(&self, id: &str) -> Result<ContentWriter, Denial> {
        let name = ContentStore::build_file_name(&self.agent, id);
        let name = name.ok_or_else(|| {
            Reason::MalformedRequest.with_detail(format!("{id:?} is not a valid content id"))
        })?;
        self.store.reserve(&name, self.is_shared)
    }
}

/// Writes a paid response to the store, and publishes it to waiting callers.
pub(super) struct ResponseWriter {
    pub writer: ContentWriter,
    pub agent_store: AgentContentStore,
    pub nonce: String,
    pub flight: Arc<InFlightPurchase>,
    /// Set for a resend, whose rejection (as of a used authorization) must not replace the stored
    /// response.
    pub only_success: bool,
}

/// Returns the content id of the job URL of the attempt `nonce`. The URL may contain a secret, so
/// it is stored with the content and not in the books.
pub(super) fn job_id(nonce: &str) -> String {
    format!("{nonce}-job")
}

impl ResponseSink for ResponseWriter {
    fn record_job_url(&mut self, url: &str) {
        let store_url = || {
            let mut writer = self
                .agent_store
                .reserve(&job_id(&self.nonce))
                .map_err(io::Error::other)?;
            writer.start(build_content_head(202, &HeaderMap::new()))?;
            io::Write::write_all(&mut writer, url.as_bytes()).map(|()| writer.finish(true))
        };
        if let Err(error) = store_url() {
            tracing::warn!(%error, "failed to store a seller's job URL, so a restart would lose it");
        }
    }

    fn start(&mut self, status: u16, headers: &HeaderMap) -> io::Result<()> {
        if self.only_success && !(200..300).contains(&status) {
            return Err(io::Error::other("the seller rejected the resent request"));
        }
        let content = self.writer.start(build_content_head(status, headers))?;
        self.flight.publish_response(self.nonce.clone(), content);
        Ok(())
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        io::Write::write_all(&mut self.writer, bytes)
    }

    fn finish(&mut self, truncation_reason: Option<&str>) {
        self.writer.finish(truncation_reason.is_none());
    }
}

pub(super) fn build_content_head(status: u16, headers: &HeaderMap) -> ContentHead {
    let headers = (headers.iter()).map(|(name, value)| {
        (
            name.to_string(),
            String::from_utf8_lossy(value.as_bytes()).into(),
        )
    });
    ContentHead::new(status, headers.collect(), now_ms())
}
