//! A blocking client for a witness. Every request is idempotent, so all are retried.

mod consistency;
mod error;
mod history;
mod host;
mod http;
#[cfg(feature = "http")]
mod known_keys;
#[cfg(feature = "http")]
pub mod monitor;
#[cfg(feature = "http")]
pub mod net;
mod stored_head;
mod succession;
#[cfg(feature = "http")]
mod system;
#[cfg(feature = "http")]
pub mod webhook;

use std::{sync::Arc, time::Duration};

use cedulon_core::{
    format::{Hash, PublicKey},
    scitt::{
        AttestedTree, Inclusion, Issuer, ProofError, ProvenStatement, ReceiptVerifier, Statement,
        TransparentStatement, wire,
        wire::{Problem, SearchMatch, SearchPage},
    },
};
use parking_lot::Mutex;
use url::form_urlencoded;

pub(crate) use self::succession::MAX_ROTATIONS;
pub use self::{
    error::{ClientError, HeadStoreError},
    host::{HeadStore, Host, HttpRequest, HttpResponse},
};
use self::{
    http::{HttpClient, is_transient},
    stored_head::HeadTracker,
};

const MAX_SEARCH_PAGES: usize = 1000;

/// A registered statement with a verified receipt.
#[derive(Debug, Clone)]
pub struct Anchored {
    /// The entry's verified position in the log.
    pub inclusion: Inclusion,
    /// The statement with its receipt, which the caller should store.
    pub transparent_statement: Vec<u8>,
}

/// A connection to one witness. The client accepts a response only if it verifies under the
/// witness's key, and its tree is consistent with the newest head that this machine has seen. That
/// head is persisted in the state directory, or in another [`HeadStore`].
#[derive(Clone)]
pub struct Client {
    http: HttpClient,
    key: PublicKey,
    shared: Arc<SharedState>,
    /// The state directory in which to record `key`, if `key` is pinned.
    #[cfg(feature = "http")]
    pinned_key_state: Option<cedulon_storage::state::StateDirectory>,
}

/// The state that the clones of a client share.
struct SharedState {
    head_tracker: HeadTracker,
    /// When the witness's current tree was last checked against the stored head.
    last_tree_check: Mutex<Option<Duration>>,
    /// The size and root of the last receipt that was accepted, which most receipts share.
    last_accepted_tree: Mutex<Option<(u64, Hash)>>,
    /// Caches the verification of the signature that those receipts share.
    receipt_verifier: Mutex<ReceiptVerifier>,
}

impl Client {
    /// Returns a client that performs all I/O through `host` and `store`, as in WebAssembly.
    ///
    /// # Errors
    ///
    /// Returns [`ClientError::InvalidUrl`] if `url` is not an HTTP or HTTPS URL.
    pub fn with_host(
        url: &str,
        key: PublicKey,
        host: Arc<dyn Host>,
        store: Arc<dyn HeadStore>,
    ) -> Result<Self, ClientError> {
        Ok(Self::from_parts(
            HttpClient::new(url, host)?,
            key,
            Some(store),
        ))
    }

    fn from_parts(http: HttpClient, key: PublicKey, store: Option<Arc<dyn HeadStore>>) -> Self {
        let shared = Arc::new(SharedState {
            head_tracker: HeadTracker::new(store, key),
            last_tree_check: Mutex::default(),
            last_accepted_tree: Mutex::default(),
            receipt_verifier: Mutex::new(ReceiptVerifier::new(key)),
        });
        Self {
            http,
            key,
            shared,
            #[cfg(feature = "http")]
            pinned_key_state: None,
        }
    }

    /// Returns whether the state directory is writable. If not, the tree head is lost when the
    /// client is dropped, and a later run cannot detect a rollback of the log.
    pub fn persists_heads(&self) -> bool {
        self.shared.head_tracker.is_persistent()
    }

    /// Returns the witness's key.
    pub fn key(&self) -> &PublicKey {
        &self.key
    }

    /// Registers `statement` and returns it with its receipt. A repeated call returns a receipt for
    /// the same entry.
    ///
    /// The statement may have any issuer, and one that conflicts with its issuer's chain becomes
    /// evidence. `ProofFolder::anchor` in `cedulon-verifier` checks the caller's own checkpoints
    /// for conflicts first.
    ///
    /// # Errors
    ///
    /// Returns a [`ClientError`] if the request fails, the witness rejects the statement, or the
    /// receipt does not verify.
    pub fn register(&self, statement: &Statement) -> Result<Anchored, ClientError> {
        self.check_current_tree()?;
        let receipt = self
            .http
            .post("entries", wire::COSE, statement.bytes(), Ok)?;
        self.verify_and_attach_receipt(statement, &receipt, &mut ReceiptVerifier::new(self.key))
    }

    /// Registers `statements` in order, in as few requests as the limits allow, and retries after a
    /// rate limit. Returns a result for each statement; a rejection does not stop the others.
    ///
    /// # Errors
    ///
    /// Returns a [`ClientError`] if a request fails or a receipt does not verify.
    pub fn register_all(
        &self,
        statements: &[Statement],
    ) -> Result<Vec<Result<Anchored, Problem>>, ClientError> {
        self.check_current_tree()?;
        let mut results = Vec::with_capacity(statements.len());
        let mut verifier = ReceiptVerifier::new(self.key);
        while results.len() < statements.len() {
            let remaining = &statements[results.len()..];
            for (statement, result) in remaining.iter().zip(self.post_batch(remaining)?) {
                results.push(match result {
                    Ok(registered) => Ok(self.verify_and_attach_receipt(
                        statement,
                        &registered.receipt,
                        &mut verifier,
                    )?),
                    Err(problem) => Err(problem),
                });
            }
        }
        Ok(results)
    }

    /// Returns the Transparent Statement of entry `id` and its verified contents.
    ///
    /// # Errors
    ///
    /// Returns a [`ClientError`] if the request fails, the entry is missing, or verification fails.
    pub fn fetch_statement(&self, id: &Hash) -> Result<(Vec<u8>, ProvenStatement), ClientError> {
        let (bytes, inclusion) = self.fetch_logged_statement(id)?;
        let transparent = TransparentStatement::parse(&bytes).map_err(ProofError::from)?;
        let signed = transparent.authenticate(None)?;
        let (id, issuer, statement) = (*id, signed.key, signed.statement);
        Ok((
            bytes,
            ProvenStatement {
                id,
                issuer,
                statement,
                inclusion,
            },
        ))
    }

    /// Like [`Self::fetch_statement`], but does not verify the issuer's signature, whose key may be
    /// known only to the user.
    pub fn fetch_logged_statement(&self, id: &Hash) -> Result<(Vec<u8>, Inclusion), ClientError> {
        self.check_current_tree()?;
        let bytes = self.http.get(&format!("entries/{id}/statement"))?;
        let statement = TransparentStatement::parse(&bytes).map_err(ProofError::from)?;
        let [receipt] = statement.receipts()[..] else {
            return Err(ClientError::Malformed(
                "the statement does not have exactly one receipt",
            ));
        };
        let mut verifier = self.shared.receipt_verifier.lock().clone();
        let inclusion = verifier.verify_inclusion(receipt, &statement.id());
        let inclusion = inclusion.map_err(|error| self.classify_receipt_error(error))?;
        *self.shared.receipt_verifier.lock() = verifier;
        self.accept_receipt(receipt, &inclusion.tree)?;
        (statement.id() == *id)
            .then_some((bytes, inclusion))
            .ok_or(ClientError::Malformed(
                "the entry id differs from the requested id",
            ))
    }

    /// Returns the entries about `subject`, oldest first, filtered by `issuer` if given. The list
    /// is unsigned: verify each entry with [`Self::fetch_statement`].
    pub fn search(
        &self,
        subject: &Hash,
        issuer: Option<&Issuer>,
    ) -> impl Iterator<Item = Result<SearchMatch, ClientError>> {
        let mut query = format!("entries?subject={subject}");
        if let Some(issuer) = issuer {
            query.push_str("&issuer=");
            query.extend(form_urlencoded::byte_serialize(
                issuer.to_string().as_bytes(),
            ));
        }
        let (mut next, mut pages_left) = (Some(0), MAX_SEARCH_PAGES);
        let pages = std::iter::from_fn(move || {
            let from = next.take()?;
            if pages_left == 0 {
                return Some(vec![Err(ClientError::TooManyMatches)]);
            }
            pages_left -= 1;
            let page = self
                .check_current_tree()
                .and_then(|()| self.http.get(&format!("{query}&from={from}")))
                .and_then(|body| {
                    let page = serde_json::from_slice::<SearchPage>(&body)
                        .ok()
                        .filter(|page| page.next.is_none_or(|next| next > from));
                    page.ok_or(ClientError::Malformed("not a page of entries"))
                });
            Some(match page {
                Ok(page) => {
                    next = page.next;
                    page.entries.into_iter().map(Ok).collect()
                }
                Err(error) => vec![Err(error)],
            })
        });
        pages.flatten()
    }

    /// Verifies that the log at `new_size` extends the tree of `old_size` and `old_root`, and
    /// returns the new tree.
    ///
    /// # Errors
    ///
    /// Returns a [`ClientError`] if the request fails or the proof does not verify.
    pub fn verify_consistency(
        &self,
        old_size: u64,
        old_root: Hash,
        new_size: u64,
    ) -> Result<AttestedTree, ClientError> {
        self.check_current_tree()?;
        let (receipt, tree) = self.fetch_consistency_proof(old_size, old_root, new_size)?;
        self.accept_receipt(&receipt, &tree)?;
        Ok(tree)
    }

    /// Returns the unverified response body for `path`.
    pub(crate) fn get(&self, path: &str) -> Result<Vec<u8>, ClientError> {
        self.http.get(path)
    }

    /// Posts a prefix of `statements`, and returns the results before the first transient failure,
    /// because a later checkpoint may depend on the failed one.
    fn post_batch(
        &self,
        statements: &[Statement],
    ) -> Result<Vec<Result<wire::RegisteredEntry, Problem>>, ClientError> {
        let (mut body, mut count) = (Vec::new(), 0);
        for statement in statements.iter().take(wire::MAX_BATCH_STATEMENTS) {
            if count > 0 && body.len() + statement.bytes().len() > wire::MAX_BATCH_BYTES {
                break;
            }
            body.extend_from_slice(statement.bytes());
            count += 1;
        }
        self.http
            .post("entries/batch", wire::CBOR_SEQUENCE, &body, |response| {
                let mut results = wire::decode_results(&response)
                    .filter(|results| results.len() == count)
                    .ok_or(ClientError::Malformed("not one result for each statement"))?;
                let is_retryable = |result: &Result<_, _>| result.as_ref().is_err_and(is_transient);
                match (results.iter().position(is_retryable), results.first()) {
                    (Some(0), Some(Err(problem))) => return Err(problem.clone().into()),
                    (retry_index, _) => results.truncate(retry_index.unwrap_or(count)),
                }
                Ok(results)
            })
    }

    fn verify_and_attach_receipt(
        &self,
        statement: &Statement,
        receipt: &[u8],
        verifier: &mut ReceiptVerifier,
    ) -> Result<Anchored, ClientError> {
        let inclusion = verifier.verify_inclusion(receipt, &statement.id());
        let inclusion = inclusion.map_err(|error| self.classify_receipt_error(error))?;
        self.accept_receipt(receipt, &inclusion.tree)?;
        Ok(Anchored {
            inclusion,
            transparent_statement: TransparentStatement::parse(statement.bytes())
                .map_err(ProofError::from)?
                .with_receipt(receipt),
        })
    }
}
