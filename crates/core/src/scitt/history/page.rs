//! The wire format of one page of an issuer's history.

use crate::{
    format::{
        Hash, PublicKey, Signer, cbor,
        cbor::{CborError, DecodeMode, Fields, Value},
    },
    scitt::{
        Kind, Statement, StatementError, Stream, content_type, policy::POLICY_VERSION,
        statement::require,
    },
};

/// An unverified page of an issuer's history. [`HistoryReader`](super::HistoryReader) verifies it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HistoryPage {
    /// The issuer's key.
    pub issuer: PublicKey,
    /// The client's nonce.
    pub nonce: Vec<u8>,
    /// The requested start epoch.
    pub from: u64,
    /// The size of the tree that the page describes.
    pub tree_size: u64,
    /// That tree's root.
    pub root: Hash,
    /// When the page was signed.
    pub time_ms: u64,
    /// The range of logged epochs, if any.
    pub stream: Option<Stream>,
    /// One statement for each epoch of the page, in order. The last has its inclusion path.
    pub epochs: Vec<LoggedStatement>,
    /// The evidence that contradicts an epoch of this page, each with its inclusion path.
    pub evidence: Vec<LoggedStatement>,
    /// The successions and the revocation that name the issuer, each with its inclusion path.
    pub key_events: Vec<LoggedStatement>,
    /// The epoch at which the next page starts.
    pub next: Option<u64>,
    /// The first epoch from `next` on that evidence contradicts, or `u64::MAX` if there is none. A
    /// reader may skip the epochs before it. Present only if the request had a `limit`.
    pub next_evidence: Option<u64>,
}

/// A statement with its location in the log.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LoggedStatement {
    /// The statement's bytes.
    pub statement: Vec<u8>,
    /// The entry's index.
    pub index: u64,
    /// The registration time.
    pub registered_ms: u64,
    /// The inclusion path to the page's root, if the page has one.
    pub path: Option<Vec<Hash>>,
}

const NONCE: i64 = 1;
const FROM: i64 = 2;
const TREE_SIZE: i64 = 3;
const ROOT: i64 = 4;
const TIME_MS: i64 = 5;
const STREAM: i64 = 6;
const EPOCHS: i64 = 7;
const EVIDENCE: i64 = 8;
const NEXT: i64 = 9;
const KEY_EVENTS: i64 = 10;
const NEXT_EVIDENCE: i64 = 11;

impl HistoryPage {
    /// The maximum number of epochs in a page.
    pub const MAX_EPOCHS: usize = 512;
    /// The maximum length of a nonce that a witness signs.
    pub const MAX_NONCE_BYTES: usize = 64;
    /// The `version` in this release's history requests: the newest policy version that it reads.
    pub const CLIENT_VERSION: u32 = POLICY_VERSION;

    /// Returns the page as a statement signed by `witness`, whose `sub` is the issuer.
    ///
    /// # Errors
    ///
    /// Fails if signing fails.
    pub fn sign(&self, witness: &dyn Signer) -> Result<Statement, StatementError> {
        let members = [
            (NONCE, self.nonce.as_slice().into()),
            (FROM, self.from.into()),
            (TREE_SIZE, self.tree_size.into()),
            (ROOT, (&self.root).into()),
            (TIME_MS, self.time_ms.into()),
            (
                STREAM,
                self.stream
                    .map(|stream| Value::array([stream.first, stream.last]))
                    .into(),
            ),
            (
                EPOCHS,
                Value::array(self.epochs.iter().map(LoggedStatement::to_cbor)),
            ),
            (
                EVIDENCE,
                Value::array(self.evidence.iter().map(LoggedStatement::to_cbor)),
            ),
            (NEXT, self.next.into()),
            (
                KEY_EVENTS,
                Value::array(self.key_events.iter().map(LoggedStatement::to_cbor)),
            ),
        ];
        let next_evidence = self
            .next_evidence
            .map(|epoch| (NEXT_EVIDENCE, epoch.into()));
        let payload = Value::from_labelled(members.into_iter().chain(next_evidence));
        Statement::sign(
            content_type::HISTORY,
            &self.issuer.to_string(),
            payload.encode(),
            witness,
        )
    }

    /// Parses the page in `statement`.
    ///
    /// # Errors
    ///
    /// Fails if `statement` has another kind or a malformed payload.
    pub fn from_statement(statement: &Statement) -> Result<Self, StatementError> {
        require(
            statement.kind() == &Kind::History,
            "the statement is not a page of history",
        )?;
        let payload = cbor::decode(statement.payload(), DecodeMode::Deterministic)?;
        let page = Fields::from_value(&payload, "the payload")?;
        let parse_entries = |label, name| -> Result<_, CborError> {
            page.get_required(label, name, "an array of logged statements", |list| {
                list.as_array()?
                    .iter()
                    .map(LoggedStatement::from_cbor)
                    .collect()
            })
        };
        Ok(Self {
            issuer: PublicKey::from_did(statement.subject())?,
            nonce: page.get_bytes(NONCE, "the nonce")?.to_vec(),
            from: page.get_uint(FROM, "from")?,
            tree_size: page.get_uint(TREE_SIZE, "the tree size")?,
            root: page.get_hash(ROOT, "the root")?,
            time_ms: page.get_uint(TIME_MS, "the time")?,
            stream: page.get_nullable(
                STREAM,
                "the epoch range",
                "null or a first and a last epoch",
                |range| match range.as_array()? {
                    &[Value::Uint(first), Value::Uint(last)] if first <= last => {
                        Some(Stream { first, last })
                    }
                    _ => None,
                },
            )?,
            epochs: parse_entries(EPOCHS, "the epochs")?,
            evidence: parse_entries(EVIDENCE, "the evidence")?,
            key_events: parse_entries(KEY_EVENTS, "the key events")?,
            next: page.get_nullable(NEXT, "next", "null or an epoch", Value::as_uint)?,
            next_evidence: page.get_optional(
                NEXT_EVIDENCE,
                "the next evidence",
                "an epoch",
                Value::as_uint,
            )?,
        })
    }
}

impl LoggedStatement {
    fn to_cbor(&self) -> Value<'_> {
        let path = self.path.as_ref().map(Value::array);
        Value::Array(vec![
            self.statement.as_slice().into(),
            self.index.into(),
            self.registered_ms.into(),
            path.into(),
        ])
    }

    fn from_cbor(logged: &Value<'_>) -> Option<Self> {
        let [statement, index, registered_ms, path] = logged.as_array()? else {
            return None;
        };
        let path = match path {
            Value::Null => None,
            path => Some(
                path.as_array()?
                    .iter()
                    .map(Value::as_hash)
                    .collect::<Option<_>>()?,
            ),
        };
        Some(Self {
            statement: statement.as_bytes()?.to_vec(),
            index: index.as_uint()?,
            registered_ms: registered_ms.as_uint()?,
            path,
        })
    }
}
