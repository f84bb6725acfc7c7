//! The data that an audit retains from a signed extract, so that only one extract is in memory at a
//! time.

use std::{collections::BTreeMap, io, ops::Range};

use cedulon_books::{ExtractScope, SignedExtract};
use cedulon_core::format::PublicKey;

use super::{
    code::Code,
    findings::Collector,
    records::{Names, Payment, Table},
    terms::Terms,
};

/// An extract whose signature has been checked.
pub(super) struct CheckedExtract {
    pub(super) file: String,
    pub(super) scope: ExtractScope,
    pub(super) decimals: BTreeMap<String, u8>,
    /// The indexes of its rows in the table that it was read into.
    pub(super) rows: Range<usize>,
    /// The pinned key that signed the extract, or else the embedded key, if the signature verifies
    /// under it.
    signer: Option<PublicKey>,
    embedded_key: Option<PublicKey>,
    is_hybrid: bool,
}

impl CheckedExtract {
    /// Checks the signature, and adds the rows to `rows`.
    pub(super) fn new(
        terms: &Terms,
        (file, extract): (String, SignedExtract),
        rows: &mut Table<Payment>,
        names: &mut Names,
    ) -> io::Result<Self> {
        let (embedded_key, mut signer) = (extract.embedded_key(), None);
        let pinned = terms.rail_keys().filter_map(|pin| pin.key());
        for key in pinned.chain(embedded_key) {
            if extract.try_verify(&key)? {
                signer = Some(key);
                break;
            }
        }
        let first_index = rows.len();
        for row in extract.settlements() {
            rows.push(Payment::new(&row?, names))?;
        }
        Ok(Self {
            file,
            scope: extract.scope().clone(),
            decimals: extract.decimals().clone(),
            rows: first_index..rows.len(),
            signer,
            embedded_key,
            is_hybrid: extract.is_hybrid(),
        })
    }

    /// Returns the pinned key that signed the extract, or reports why there is none.
    pub(super) fn authenticate(&self, terms: &Terms, out: &mut Collector) -> Option<PublicKey> {
        let file = &self.file;
        if self.is_hybrid {
            let detail = "only its Ed25519 signature is checked; the ML-DSA signature in pqCoseHex is unchecked";
            out.notes.add(Code::PqSignatureUnchecked, file, detail);
        }
        let signed_by = match self.signer {
            Some(key) if terms.rail_keys().any(|pin| pin.key() == Some(key)) => {
                if self.embedded_key.is_some_and(|carried| carried != key) {
                    let detail = "its publicKeyPem is not the key that signed it";
                    out.warnings.add(Code::CarriedKeyMismatch, file, detail);
                }
                return Some(key);
            }
            Some(key) => format!("it is signed by {key}"),
            None => "it is unsigned, or was changed after signing".into(),
        };
        if terms.rail_keys().next().is_none() {
            let detail = format!("no rail key is pinned; {signed_by}");
            out.warnings.add(Code::UnauthenticatedExtract, file, detail);
        } else if terms.rail_keys().all(|pin| pin.key().is_some()) {
            let detail = format!("it verifies under no pinned rail key; {signed_by}");
            out.failures.add(Code::ExtractKeyMismatch, file, detail);
        }
        None
    }
}
