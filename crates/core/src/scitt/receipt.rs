//! Verification of RFC 9942 receipts, from this witness or from any service with an RFC 9162 or CCF
//! tree.

use serde::Serialize;
use serde_json::json;

use super::tree_head::{CONSISTENCY, INCLUSION, RECEIPT_SUBJECT, RFC9162_SHA256, TREE_SIZE};
use crate::format::{
    AnyKey, Hash, cbor,
    cbor::{CborError, DecodeMode, Fields, Value},
    ccf::{CCF_LEDGER_SHA256, CcfInclusion, CcfProof},
    cose,
    cose::{Algorithm, Sign1, label},
    merkle,
};

/// An error from verifying a receipt.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ReceiptError {
    /// The encoding is not a receipt.
    #[error("the receipt is malformed: {0}")]
    Malformed(#[from] CborError),
    /// The tree type, algorithm or a critical header is unsupported.
    #[error("the receipt is unsupported: {0}")]
    Unsupported(&'static str),
    /// The proof does not match its tree sizes or the requested proof type.
    #[error("the receipt's proof does not fit")]
    InvalidProof,
    /// The key did not sign the root computed from the proof.
    #[error("the receipt is not this witness key's, or is for another entry")]
    InvalidSignature,
}

/// A tree that a service signed.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AttestedTree {
    /// The log's origin, if the receipt contains it.
    pub origin: Option<String>,
    /// The number of entries.
    pub tree_size: u64,
    /// The root.
    pub root: Hash,
    /// The time of the tree head, with second precision, if the receipt contains it.
    pub time_ms: Option<u64>,
    /// Whether the service is a Cedulon witness, which signs the size and enforces one stream per
    /// key.
    pub is_witness: bool,
}

/// An entry's location in a signed tree.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Inclusion {
    /// The entry's index.
    pub index: u64,
    /// The tree.
    #[serde(flatten)]
    pub tree: AttestedTree,
}

/// A receipt that is parsed but not verified.
#[derive(Debug, Clone)]
pub struct LogReceipt<'a> {
    message: Sign1<'a>,
    algorithm: Algorithm,
    /// The claimed origin and time. The size and root are unset.
    claimed: AttestedTree,
    signed_size: Option<u64>,
    proofs: Proofs,
}

#[derive(Debug, Clone)]
enum Proofs {
    Inclusion(Vec<Proof>),
    Consistency(Vec<Proof>),
    Ccf(Vec<CcfProof>),
}

#[derive(Debug, Clone)]
struct Proof {
    /// The size and index, or the old and new size.
    parameters: [u64; 2],
    path: Vec<Hash>,
}

/// The maximum number of proofs in a receipt. Each costs a signature verification.
const MAX_PROOFS: usize = 64;

impl<'a> LogReceipt<'a> {
    /// Parses an inclusion or consistency receipt.
    ///
    /// # Errors
    ///
    /// Fails if `bytes` is malformed, or has an unsupported tree type, algorithm or critical
    /// header.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, ReceiptError> {
        let message = Sign1::parse(bytes, DecodeMode::Lenient)?;
        let protected = cbor::decode(message.protected, DecodeMode::Lenient)?;
        let header = Fields::from_value(&protected, "the protected header")?;
        let tree_type = header.get(label::VDS).and_then(Value::as_uint);
        let (true, Some(tree_type @ (RFC9162_SHA256 | CCF_LEDGER_SHA256))) =
            (message.tagged, tree_type)
        else {
            return Err(ReceiptError::Unsupported(
                "expected tag 18, and vds 1 (RFC 9162) or 2 (CCF)",
            ));
        };
        if !cose::supports_critical_headers(
            header,
            &[&[
                label::ALG,
                label::KID,
                label::CWT_CLAIMS,
                label::VDS,
                TREE_SIZE,
            ]],
        ) {
            return Err(ReceiptError::Unsupported(
                "crit names a header that is not understood",
            ));
        }
        let algorithm = Algorithm::from_header(header).ok_or(ReceiptError::Unsupported(
            "its alg is not a supported algorithm",
        ))?;
        let proofs_by_type = message
            .unprotected()?
            .get_map(label::PROOFS, "header 396")?;
        let proofs = Proofs::from_fields(tree_type, proofs_by_type).ok_or(CborError::Member {
            name: "header 396",
            expected: "proofs of one type, in the format of the receipt's tree type",
        })?;

        let signed_size = header.get_optional(
            TREE_SIZE,
            "the tree size",
            "an unsigned integer",
            Value::as_uint,
        )?;
        let claim = |label| header.get_map(label::CWT_CLAIMS, "").ok()?.get(label);
        let claimed = AttestedTree {
            origin: claim(label::ISS).and_then(Value::as_text).map(Into::into),
            tree_size: 0,
            root: Hash::default(),
            time_ms: claim(label::IAT)
                .and_then(Value::as_uint)
                .and_then(|seconds| seconds.checked_mul(1000)),
            is_witness: signed_size.is_some()
                && claim(label::SUB).and_then(Value::as_text) == Some(RECEIPT_SUBJECT),
        };
        Ok(Self {
            message,
            algorithm,
            claimed,
            signed_size,
            proofs,
        })
    }

    pub(super) fn into_message(self) -> Sign1<'a> {
        self.message
    }

    /// Returns whether this is an inclusion receipt rather than a consistency receipt.
    pub fn is_inclusion(&self) -> bool {
        !matches!(self.proofs, Proofs::Consistency(_))
    }

    /// Returns whether the receipt is from a CCF ledger.
    pub fn is_ccf(&self) -> bool {
        matches!(self.proofs, Proofs::Ccf(_))
    }

    /// Returns the first proof's unverified size and index, or old and new size, and its path.
    /// Returns zeros and an empty path for a CCF receipt.
    pub fn claimed_proof(&self) -> ([u64; 2], &[Hash]) {
        let first = match &self.proofs {
            Proofs::Inclusion(proofs) | Proofs::Consistency(proofs) => proofs.first(),
            Proofs::Ccf(_) => None,
        };
        first.map_or(([0; 2], &[]), |proof| (proof.parameters, &proof.path))
    }

    /// Returns the unverified origin of the log.
    pub fn claimed_origin(&self) -> Option<&str> {
        self.claimed.origin.as_deref()
    }

    /// Returns the unverified claims as JSON, for reports.
    pub fn claims(&self) -> serde_json::Value {
        let ([first, second], path) = self.claimed_proof();
        let mut claims = match &self.proofs {
            Proofs::Inclusion(_) => json!({
                "treeType": RFC9162_SHA256, "treeSize": first, "index": second, "pathLength": path.len(),
            }),
            Proofs::Consistency(_) => json!({
                "treeType": RFC9162_SHA256, "oldSize": first, "treeSize": second, "pathLength": path.len(),
            }),
            Proofs::Ccf(proofs) => json!({
                "treeType": CCF_LEDGER_SHA256, "transaction": proofs[0].transaction(),
                "entry": proofs[0].entry, "pathLength": proofs[0].path.len(),
            }),
        };
        claims["origin"] = json!(self.claimed.origin);
        claims
    }

    /// Returns whether the payload is detached or equals `root`.
    fn allows_root(&self, root: &Hash) -> bool {
        self.message
            .payload
            .is_none_or(|attached| attached == root.0)
    }
}

impl Proofs {
    /// Parses the proofs. The result has at least one.
    fn from_fields(tree_type: u64, proofs_by_type: Fields<'_, '_>) -> Option<Self> {
        let [(proof_type, Value::Array(proofs))] = proofs_by_type.members() else {
            return None;
        };
        if !(1..=MAX_PROOFS).contains(&proofs.len()) {
            return None;
        }
        let paths = || proofs.iter().map(Proof::from_value).collect::<Option<_>>();
        match (tree_type, proof_type.as_int()?) {
            (RFC9162_SHA256, INCLUSION) => paths().map(Self::Inclusion),
            (RFC9162_SHA256, CONSISTENCY) => paths().map(Self::Consistency),
            (CCF_LEDGER_SHA256, INCLUSION) => (proofs
                .iter()
                .map(CcfProof::from_value)
                .collect::<Option<_>>())
            .map(Self::Ccf),
            _ => None,
        }
    }
}

impl Proof {
    fn from_value(wrapped: &Value<'_>) -> Option<Self> {
        let proof = cbor::decode(wrapped.as_bytes()?, DecodeMode::Lenient).ok()?;
        let [first, second, path] = proof.as_array()? else {
            return None;
        };
        Some(Self {
            parameters: [first.as_uint()?, second.as_uint()?],
            path: path
                .as_array()?
                .iter()
                .map(Value::as_hash)
                .collect::<Option<_>>()?,
        })
    }
}

/// Verifies receipts under one pinned key. Receipts from one batch share one signature
/// verification.
#[derive(Debug, Clone)]
pub struct ReceiptVerifier {
    key: AnyKey,
    last_valid_fingerprint: Option<Hash>,
}

impl ReceiptVerifier {
    /// Creates a verifier that pins the service's `key`.
    pub fn new(key: impl Into<AnyKey>) -> Self {
        Self {
            key: key.into(),
            last_valid_fingerprint: None,
        }
    }

    /// Verifies that `receipt` proves `entry`, the SHA-256 of a statement, and returns its location
    /// in the signed tree.
    ///
    /// # Errors
    ///
    /// Fails if the receipt is malformed or unsupported, or its proof or signature is invalid.
    pub fn verify_inclusion(
        &mut self,
        receipt: &[u8],
        entry: &Hash,
    ) -> Result<Inclusion, ReceiptError> {
        let leaf = merkle::leaf_hash(&entry.0);
        let ([_, index], tree) = self.verify(receipt, true, |[size, index], path| {
            Some((
                size,
                merkle::compute_inclusion_root(leaf, index, size, path)?,
            ))
        })?;
        Ok(Inclusion { index, tree })
    }

    /// Verifies that `receipt` proves `entry`, the SHA-256 of a statement, and returns its location
    /// in a CCF ledger.
    ///
    /// # Errors
    ///
    /// Fails if the receipt is malformed or unsupported, or its proof or signature is invalid.
    pub fn verify_ccf_inclusion(
        &mut self,
        receipt: &[u8],
        entry: &Hash,
    ) -> Result<CcfInclusion, ReceiptError> {
        let receipt = LogReceipt::parse(receipt)?;
        let Proofs::Ccf(proofs) = &receipt.proofs else {
            return Err(ReceiptError::InvalidProof);
        };
        let mut roots = (proofs.iter().filter(|proof| proof.entry == *entry))
            .map(|proof| (proof, proof.compute_root()));
        let (proof, root) = roots
            .find(|(_, root)| receipt.allows_root(root) && self.is_root_signed(&receipt, root))
            .ok_or(ReceiptError::InvalidSignature)?;
        Ok(CcfInclusion {
            transaction: proof.transaction().map(Into::into),
            origin: receipt.claimed.origin,
            root,
            time_ms: receipt.claimed.time_ms,
        })
    }

    /// Returns the signed tree that `receipt` proves to extend the tree of `old_size` and
    /// `old_root`.
    ///
    /// # Errors
    ///
    /// Fails if the receipt is malformed or unsupported, or its proof or signature is invalid.
    pub fn verify_consistency(
        &mut self,
        receipt: &[u8],
        old_size: u64,
        old_root: Hash,
    ) -> Result<AttestedTree, ReceiptError> {
        let new_tree = |[old, new]: [u64; 2], path: &[Hash]| {
            Some((
                new,
                merkle::compute_consistency_root(old, old_root, new, path)
                    .filter(|_| old == old_size && old < new)?,
            ))
        };
        Ok(self.verify(receipt, false, new_tree)?.1)
    }

    fn verify(
        &mut self,
        receipt: &[u8],
        is_inclusion: bool,
        compute_tree: impl Fn([u64; 2], &[Hash]) -> Option<(u64, Hash)>,
    ) -> Result<([u64; 2], AttestedTree), ReceiptError> {
        let receipt = LogReceipt::parse(receipt)?;
        let mut error = ReceiptError::InvalidProof;
        let ((Proofs::Inclusion(proofs), true) | (Proofs::Consistency(proofs), false)) =
            (&receipt.proofs, is_inclusion)
        else {
            return Err(error);
        };
        for proof in proofs {
            let Some((tree_size, root)) = compute_tree(proof.parameters, &proof.path) else {
                continue;
            };
            if receipt
                .signed_size
                .is_some_and(|signed_size| signed_size != tree_size)
                || !receipt.allows_root(&root)
            {
                continue;
            }
            if self.is_root_signed(&receipt, &root) {
                return Ok((
                    proof.parameters,
                    AttestedTree {
                        tree_size,
                        root,
                        ..receipt.claimed
                    },
                ));
            }
            error = ReceiptError::InvalidSignature;
        }
        Err(error)
    }

    fn is_root_signed(&mut self, receipt: &LogReceipt<'_>, root: &Hash) -> bool {
        let Sign1 {
            protected,
            signature,
            ..
        } = receipt.message;
        let message = cose::encode_sig_structure(protected, &root.0);
        // The message is self-delimiting CBOR, so the concatenation is unambiguous.
        let fingerprint = Some(Hash::of_parts(&[&message, signature]));
        let is_valid = fingerprint == self.last_valid_fingerprint
            || self
                .key
                .verify_cose_signature(receipt.algorithm, &message, signature);
        if is_valid {
            self.last_valid_fingerprint = fingerprint;
        }
        is_valid
    }
}
