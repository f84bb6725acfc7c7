//! The protocol client for one external cosigner.

use std::time::Duration;

use cedulon_client::net;
use cedulon_core::{
    format::{Hash, merkle, merkle::Tree},
    tlog::{ConsistencyProof, NoteError, SignedHead},
};
use ureq::{Agent, Body, http::Response};

use crate::{
    error::{HeadSource, LogError, TreeId},
    publisher::Publisher,
};

pub(super) const TIMEOUT: Duration = Duration::from_secs(3);
const MAX_RESPONSE_BYTES: u64 = 128 << 10;
/// Other replicas of this log also advance the cosigner, so the cached size may be stale.
const MAX_ATTEMPTS: usize = 3;

pub(super) struct Peer {
    agent: Agent,
    name: String,
    url: String,
    /// The size of the cosigner's last cosigned head, once known.
    size: Option<u64>,
    /// Whether the cosigner has cosigned a head since this process started.
    has_cosigned: bool,
}

/// A cosigner's claim that this log is inconsistent with the head that it last cosigned.
#[derive(Debug, Clone, Copy, thiserror::Error)]
pub(super) enum Contradiction {
    #[error("the cosigner has cosigned {cosigned} entries, and this log has only {local_size}")]
    Ahead { cosigned: u64, local_size: u64 },
    #[error("the cosigner's root at {} differs from this log's", cedulon_core::tlog::format_entry_count(*.0))]
    RootMismatch(u64),
}

/// The reason why a cosigner returned no cosignature.
#[derive(Debug, thiserror::Error)]
pub(super) enum PeerError {
    /// The cosigner contradicts the log, which therefore stops signing.
    #[error(transparent)]
    Contradicts(#[from] Contradiction),
    #[error("{0}, but provides no proof")]
    Unproven(#[source] Contradiction),
    #[error("cosigner tree size {remote_size} exceeds {size}, or changed during each attempt")]
    Superseded { remote_size: u64, size: u64 },
    #[error(
        "the cosigner cannot confirm the restore, since it did not cosign the backup's last tree head: its tree size is {cosigner_size}, and the log's is {log_size}"
    )]
    CannotConfirmRestore { cosigner_size: u64, log_size: u64 },
    #[error("the cosigner rejected the initial tree head")]
    InitialHeadRejected,
    #[error("the cosigner does not know this log; give its operator witness.vkey")]
    UnknownLog,
    #[error("the cosigner responded with HTTP {status}; retrying later")]
    Busy {
        status: u16,
        retry_after: Option<Duration>,
    },
    #[error("the cosigner responded with HTTP {0}")]
    Status(u16),
    #[error(transparent)]
    InvalidSignature(#[from] NoteError),
    #[error(transparent)]
    Http(#[from] ureq::Error),
    #[error(transparent)]
    Log(#[from] LogError),
}

enum PeerResponse {
    Cosigned(String),
    SizeConflict(u64),
    Inconsistent,
}

impl Peer {
    pub(super) fn new(name: &str, url: &str) -> Self {
        Self {
            agent: net::build_agent(net::build_config(TIMEOUT)),
            name: name.into(),
            url: url.trim_end_matches('/').into(),
            size: None,
            has_cosigned: false,
        }
    }

    /// Requests a cosignature for `head`, the signed note of `tree`, and returns the unverified
    /// signature lines.
    pub(super) fn cosign(
        &mut self,
        log: &Publisher,
        tree: &Tree,
        head: &SignedHead,
    ) -> Result<String, PeerError> {
        let result = self.request_cosignature(log, tree, head);
        self.has_cosigned |= result.is_ok();
        let Err(PeerError::Contradicts(claim)) = result else {
            return result;
        };
        // At startup, the cosigner's claim is trusted. After it has cosigned once, it must prove
        // the claim, or it could halt the log at any time.
        let proof = self.fetch_conflicting_head(log);
        if self.has_cosigned && !matches!(proof, Ok(Some(_))) {
            return Err(PeerError::Unproven(claim));
        }
        let (name, source) = (self.name.clone(), Box::new(claim));
        log.halt_signing(LogError::Contradicted { name, source });
        if let Ok(Some(head)) = proof
            && let Err(error) = log.check_presented_head(head)
        {
            tracing::error!(%error, "failed to persist the cosigner's tree head");
        }
        Err(PeerError::Contradicts(claim))
    }

    fn request_cosignature(
        &mut self,
        log: &Publisher,
        tree: &Tree,
        head: &SignedHead,
    ) -> Result<String, PeerError> {
        let mut old_size = self.size.map_or_else(|| self.query_size(log), Ok)?;
        // Cache the size even if the request fails, so that a retry costs one request of the
        // cosigner's quota.
        self.size = Some(old_size);
        for _ in 0..MAX_ATTEMPTS {
            let local_size = log.read_unconfirmed_head()?.size();
            if old_size > local_size {
                return Err(Contradiction::Ahead {
                    cosigned: old_size,
                    local_size,
                }
                .into());
            } else if old_size > tree.size() {
                break;
            }
            // A smaller tree size is only a lower bound, and a new cosigner has size 1 from the
            // size query. Updating such a cosigner would make it confirm the next start.
            if log.require_complete().is_err() && old_size < tree.size().max(2) {
                return Err(PeerError::CannotConfirmRestore {
                    cosigner_size: old_size,
                    log_size: tree.size(),
                });
            }
            let mut path = Vec::new();
            if (1..tree.size()).contains(&old_size) {
                let nodes = merkle::consistency_nodes(old_size, tree.size());
                path = tree.finish_path(old_size - 1, log.store.read_nodes(&nodes)?);
            }
            match self.post_checkpoint(old_size, path, head.clone())? {
                PeerResponse::Cosigned(lines) => {
                    self.size = Some(tree.size());
                    return Ok(lines);
                }
                PeerResponse::SizeConflict(size) if size != old_size => old_size = size,
                // Protocol version 1.0.0 reports a root mismatch as a conflict with the same size.
                PeerResponse::SizeConflict(_) | PeerResponse::Inconsistent => {
                    return Err(Contradiction::RootMismatch(old_size).into());
                }
            }
        }
        Err(PeerError::Superseded {
            remote_size: old_size,
            size: tree.size(),
        })
    }

    /// Queries the cosigner's size with the one-entry tree, which even a stale copy can sign
    /// without forking.
    fn query_size(&self, log: &Publisher) -> Result<u64, PeerError> {
        let first = log.sign_note(&log.store.read_frontier(1)?.to_tree())?;
        match self.post_checkpoint(0, Vec::new(), first)? {
            PeerResponse::Cosigned(_) => Ok(1),
            PeerResponse::SizeConflict(size) => Ok(size),
            PeerResponse::Inconsistent => Err(PeerError::InitialHeadRejected),
        }
    }

    /// Returns the cosigner's last head, if this log's key signed it and the log does not extend
    /// it.
    fn fetch_conflicting_head(&self, log: &Publisher) -> Result<Option<TreeId>, LogError> {
        let origin = Hash::of(log.origin.as_bytes());
        let response = read_response(
            self.agent
                .get(format!("{}/{origin}/checkpoint", self.url))
                .call(),
        );
        let remote_head = response
            .ok()
            .and_then(|(_, body)| body.parse::<SignedHead>().ok());
        let key = log.signer.public_key();
        let Some(head) =
            remote_head.filter(|head| head.origin() == log.origin && head.is_signed_by(&key))
        else {
            return Ok(None);
        };
        let head = TreeId {
            size: head.size(),
            root: head.root(),
        };
        match log.store.require_prefix(head, HeadSource::Presented) {
            Err(LogError::Stale(_)) => Ok(Some(head)),
            checked => checked.map(|()| None),
        }
    }

    fn post_checkpoint(
        &self,
        old_size: u64,
        path: Vec<Hash>,
        head: SignedHead,
    ) -> Result<PeerResponse, PeerError> {
        let is_same_size = old_size == head.size();
        let body = ConsistencyProof {
            old_size,
            path,
            head,
        };
        let request = self.agent.post(format!("{}/add-checkpoint", self.url));
        let response = request.send(body.to_string());
        let retry_after = response
            .as_ref()
            .ok()
            .and_then(|response| net::parse_retry_after(response.headers()));
        match read_response(response)? {
            (200, lines) => Ok(PeerResponse::Cosigned(lines)),
            // The transparency-dev witness reports a root mismatch at the same size this way.
            (409, body) if is_same_size && body.trim().is_empty() => Ok(PeerResponse::Inconsistent),
            (409, size) => (size.trim_end().parse().map(PeerResponse::SizeConflict))
                .or(Err(PeerError::Status(409))),
            (422, _) => Ok(PeerResponse::Inconsistent),
            (status, _) if status == 429 || retry_after.is_some() => Err(PeerError::Busy {
                status,
                retry_after,
            }),
            (403 | 404, _) => Err(PeerError::UnknownLog),
            (status, _) => Err(PeerError::Status(status)),
        }
    }
}

fn read_response(
    response: Result<Response<Body>, ureq::Error>,
) -> Result<(u16, String), ureq::Error> {
    let mut response = response?;
    let body = response.body_mut().with_config().limit(MAX_RESPONSE_BYTES);
    let body = String::from_utf8_lossy(&body.read_to_vec()?).into();
    Ok((response.status().into(), body))
}
