//! Decodes the books and checks every signature, a batch at a time on every core.

use std::{io, iter};

use cedulon_books::{BooksEntry, BooksError, EntryError, ObjectLocation};
use cedulon_core::{
    format::{Hash, Verifier},
    html::format_count,
    objects::{
        Checkpoint, Claims, Countersignature, Object, Presented, PresentedError, Signed,
        SpendReceipt,
    },
    parallel,
};
use parking_lot::Mutex;

use super::{
    code::Code,
    error::AuditError,
    findings::Collector,
    pins::{Pins, SignatureBatch},
    receipts,
    records::{Attribution, Names, Receipt, Receipts, Records, Sorter},
    report::Counts,
    trade::{PresentedCountersignature, PresentedManifest, SellerObjects},
};

const BATCH_SIZE: usize = 128;
/// Bounds memory: two invalid bytes can be an entry, and its finding takes about 200 bytes.
const MAX_MALFORMED_OBJECTS: usize = 1_000_000;

/// The contents of the books except receipts, which are stored in [`Records`].
#[derive(Default)]
pub(super) struct Books {
    pub(super) checkpoints: Vec<PresentedCheckpoint>,
    pub(super) trade: SellerObjects,
    pub(super) counts: Counts,
    errors: Vec<(ObjectLocation, Code, String)>,
    token_count: usize,
    hybrid_count: usize,
    /// The first object in an unsupported format, with the cause.
    unsupported: Option<(ObjectLocation, String)>,
}

pub(super) struct PresentedCheckpoint {
    pub(super) signed: Signed<Checkpoint>,
    pub(super) attribution: Attribution,
    pub(super) location: ObjectLocation,
}

impl Books {
    pub(super) fn load(
        pins: &Pins,
        mut entries: impl Iterator<Item = Result<BooksEntry, BooksError>> + Send,
        records: &mut Records,
        out: &mut Collector,
    ) -> Result<Self, AuditError> {
        let batches = iter::from_fn(|| {
            let batch: Result<Vec<_>, _> = entries.by_ref().take(BATCH_SIZE).collect();
            Some(batch).filter(|batch| !batch.as_ref().is_ok_and(Vec::is_empty))
        });
        let verifier = Verifier::default();
        let (mut books, mut sorter) = (Self::default(), Sorter::new());
        let shared_output = Mutex::new((&mut books, &mut sorter, &mut *records));
        parallel::try_for_each(batches, |batch| {
            let mut signatures = SignatureBatch::default();
            let decode = |entry| Decoded::from_entry(entry, pins, &mut signatures);
            let items: Vec<_> = batch?.into_iter().flat_map(decode).collect();
            let attributions = signatures.verify_all(&verifier);
            let (books, sorter, records) = &mut *shared_output.lock();
            for (location, item) in items {
                books.add_item(
                    location,
                    item,
                    &attributions,
                    pins,
                    (sorter, &mut records.names),
                )?;
            }
            match books.errors.get(MAX_MALFORMED_OBJECTS) {
                Some((location, ..)) => Err(AuditError::TooManyMalformedObjects(location.clone())),
                None => Ok(()),
            }
        })?;
        if let Some((location, cause)) = books.unsupported {
            return Err(AuditError::UnsupportedFormat(location, cause));
        }
        records.receipts = Receipts::new(sorter.finish(|a, b| a.compare(b, &records.names))?)?;
        if records.receipts.len() + books.checkpoints.len() + books.errors.len() == 0 {
            return Err(AuditError::NoBooks);
        }
        books.sort_objects();
        books.report_findings(records, out)?;
        Ok(books)
    }

    fn add_item(
        &mut self,
        location: ObjectLocation,
        item: Decoded,
        attributions: &[Attribution],
        pins: &Pins,
        (sorter, names): (&mut Sorter<Receipt>, &mut Names),
    ) -> io::Result<()> {
        match item {
            Decoded::Invalid(code, detail) => self.errors.push((location, code, detail)),
            Decoded::Countersignature(countersignature, batch_index) => {
                let attribution = attributions[batch_index];
                self.trade
                    .countersignatures
                    .push(PresentedCountersignature {
                        attribution,
                        ..countersignature
                    });
            }
            Decoded::Token => self.token_count += 1,
            Decoded::HybridWrapper => self.hybrid_count += 1,
            Decoded::Unsupported(cause) => {
                let candidates = self
                    .unsupported
                    .take()
                    .into_iter()
                    .chain([(location, cause)]);
                self.unsupported = candidates.min();
            }
            Decoded::Issued(object, batch_index, embedded_key) => {
                let attribution = attributions[batch_index];
                let signers = match object {
                    Object::Manifest(_) => &pins.publishers,
                    _ => &pins.issuers,
                };
                let misnamed =
                    signers.has_embedded_key_mismatch(attribution, embedded_key.as_deref());
                if misnamed && !matches!(object, Object::Receipt(_)) {
                    let detail = "its publicKeyPem is not the key that signed it".into();
                    (self.errors).push((location.clone(), Code::CarriedKeyMismatch, detail));
                }
                match object {
                    Object::Receipt(signed) => {
                        let receipt = receipts::compact_receipt(
                            signed,
                            location,
                            attribution,
                            misnamed,
                            names,
                        );
                        if matches!(attribution, Attribution::Verified(_)) {
                            self.counts.aborted += usize::from(!receipt.settled);
                        }
                        sorter.push(receipt, |a, b| a.compare(b, names))?;
                    }
                    Object::Checkpoint(signed) => self.checkpoints.push(PresentedCheckpoint {
                        signed,
                        attribution,
                        location,
                    }),
                    Object::Manifest(signed) => self
                        .trade
                        .manifests
                        .push(PresentedManifest::new(signed, attribution)),
                    Object::Token(_) | Object::Countersignature(_) => {}
                }
            }
        }
        Ok(())
    }

    /// Sorts everything, so that the report does not depend on the order of files or threads.
    fn sort_objects(&mut self) {
        self.checkpoints.sort_unstable_by_key(|checkpoint| {
            let (signed, location) = (&checkpoint.signed, checkpoint.location.clone());
            (
                checkpoint.attribution,
                signed.claims().epoch,
                signed.hash(),
                location,
            )
        });
        parallel::sort_by(&mut self.trade.manifests, |a, b| a.hash.cmp(&b.hash));
        self.trade.manifests.dedup_by_key(|manifest| manifest.hash);
        parallel::sort_by(&mut self.trade.countersignatures, Ord::cmp);
        self.errors.sort_unstable();
    }

    fn report_findings(&mut self, records: &Records, out: &mut Collector) -> io::Result<()> {
        self.counts.receipts = records.receipts.len();
        self.counts.attested = records.receipts.attested_range().len();
        self.counts.checkpoints = self.checkpoints.len();
        self.counts.manifests = self.trade.manifests.len();
        self.counts.countersignatures = self.trade.countersignatures.len();
        for (location, code, detail) in std::mem::take(&mut self.errors) {
            match code {
                Code::CarriedKeyMismatch => out.warnings.add(code, location, detail),
                _ => out.failures.add(code, location, detail),
            }
        }
        if self.token_count > 0 {
            let detail = format!("the books hold {}, unchecked", self.token_count);
            out.notes.add(Code::TokensNotAudited, "tokens", detail);
        }
        if self.hybrid_count > 0 {
            let detail = format!(
                "only the Ed25519 signature of {} is checked; the ML-DSA signature in pqCoseHex is unchecked",
                format_count(self.hybrid_count, "hybrid object")
            );
            out.notes.add(Code::PqSignatureUnchecked, "books", detail);
        }
        receipts::check_receipt_claims(records, out)
    }
}

/// One decoded part of an entry, with its index in the batch's [`SignatureBatch`].
#[expect(clippy::large_enum_variant, reason = "nearly all are the large one")]
enum Decoded {
    Issued(Object, usize, Option<String>),
    Countersignature(PresentedCountersignature, usize),
    Token,
    HybridWrapper,
    Unsupported(String),
    Invalid(Code, String),
}

impl Decoded {
    fn from_entry(
        entry: BooksEntry,
        pins: &Pins,
        batch: &mut SignatureBatch,
    ) -> impl Iterator<Item = (ObjectLocation, Self)> + use<> {
        let (decoded, location) = (entry.decode(), entry.location);
        let is_hybrid = decoded.as_ref().is_ok_and(|presented| presented.is_hybrid);
        let wrapper = is_hybrid.then(|| (location.clone(), Self::HybridWrapper));
        let (main, attached) = match decoded {
            Err(EntryError::Object(PresentedError::Unsupported(cause))) => {
                (Self::Unsupported(cause), None)
            }
            Err(error) => (
                Self::Invalid(get_finding_code(&error), error.to_string()),
                None,
            ),
            Ok(mut presented) => {
                let attached = presented.countersignature.take().map(|attached| {
                    let receipt = Hash::of(presented.object.bytes());
                    let decoded = Self::from_attached_countersignature(
                        *attached, receipt, &location, pins, batch,
                    );
                    (location.clone(), decoded)
                });
                (
                    Self::from_presented(presented, &location, pins, batch),
                    attached,
                )
            }
        };
        iter::once((location, main)).chain(attached).chain(wrapper)
    }

    fn from_presented(
        presented: Presented,
        location: &ObjectLocation,
        pins: &Pins,
        batch: &mut SignatureBatch,
    ) -> Self {
        let batch_index = match &presented.object {
            Object::Receipt(signed) => batch.add(signed, &pins.issuers),
            Object::Checkpoint(signed) => batch.add(signed, &pins.issuers),
            Object::Manifest(signed) => batch.add(signed, &pins.publishers),
            Object::Countersignature(signed) => {
                return Self::from_countersignature(signed, location, pins, batch);
            }
            Object::Token(_) => return Self::Token,
        };
        Self::Issued(presented.object, batch_index, presented.embedded_key)
    }

    fn from_attached_countersignature(
        attached: Result<Signed<Countersignature>, PresentedError>,
        receipt: Hash,
        location: &ObjectLocation,
        pins: &Pins,
        batch: &mut SignatureBatch,
    ) -> Self {
        let detail = match attached {
            Ok(signed) if Hash::of(&signed.claims().receipt_cose) == receipt => {
                return Self::from_countersignature(&signed, location, pins, batch);
            }
            Ok(_) => "it covers other bytes than the receipt that carries it".into(),
            Err(cause) => format!("counterCoseHex is not a countersignature: {cause}"),
        };
        Self::Invalid(Code::CountersignBad, detail)
    }

    fn from_countersignature(
        signed: &Signed<Countersignature>,
        location: &ObjectLocation,
        pins: &Pins,
        batch: &mut SignatureBatch,
    ) -> Self {
        match Signed::<SpendReceipt>::decode(&signed.claims().receipt_cose) {
            Ok(receipt) => Self::Countersignature(
                PresentedCountersignature {
                    receipt: receipt.hash(),
                    attribution: Attribution::Unpinned,
                    delivered: signed.claims().delivered_hash,
                    location: location.clone(),
                },
                batch.add(signed, pins.get_payee_keys(&receipt.claims().payee)),
            ),
            Err(cause) => Self::Invalid(
                Code::CountersignBad,
                format!("what it covers is not a receipt: {cause}"),
            ),
        }
    }
}

/// Returns the finding code for `error`. The specification counts an edited copy of the claims as a
/// failure of that object's chain.
fn get_finding_code(error: &EntryError) -> Code {
    let edited_content_type = match error {
        EntryError::Object(PresentedError::ClaimsDiffer { content_type, .. }) => *content_type,
        _ => "",
    };
    match edited_content_type {
        SpendReceipt::CONTENT_TYPE => Code::ReceiptChainBreak,
        Checkpoint::CONTENT_TYPE => Code::CheckpointTotalMismatch,
        _ => Code::PresentedObjectMalformed,
    }
}
