use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use cedulon_books::{Extract, ExtractError, ExtractScope, Settlement, SignedExtract};
use cedulon_core::{
    clock::Clock,
    format::{Hash, PublicKey, SecretKey, Signer},
};
use cedulon_storage::journal::{
    Backend, Journal, JournalError, JournalFormat, JournalWriter, ScanItem,
};
use minicbor::{Decode, Encode};
use parking_lot::Mutex;

use super::{
    books::{GateBooksError, record},
    rail::{Decision, Payment, PaymentStatus, Prepared, Rail},
    request::Request,
    units::Units,
};

const FORMAT: JournalFormat = JournalFormat {
    magic: *b"cedurail",
    version: 1,
};
/// A payment in flight as an epoch closes has its receipt just after its row.
const CLOCK_TOLERANCE_MS: u64 = 1000;
/// More than the largest batch of rows.
const TAIL_BYTES: u64 = 4 << 20;
const MAX_ROW_BYTES: u64 = 2048;

/// A rail that moves no money. It stores its own durable ledger and signs extracts of it, so the
/// complete flow from spend to audit can be tested.
pub struct SimulatedRail {
    account: String,
    key: SecretKey,
    clock: Clock,
    journal: Journal,
    /// `None` after a failed write, when the ledger's contents are unknown.
    writer: Mutex<Option<JournalWriter>>,
    synced_offset: AtomicU64,
}

/// An error from building the simulated rail's extract.
#[derive(Debug, thiserror::Error)]
pub enum SimulatedRailError {
    /// The ledger cannot be read.
    #[error(transparent)]
    Ledger(#[from] GateBooksError),
    /// The window is empty.
    #[error(transparent)]
    Extract(#[from] ExtractError),
}

#[derive(Encode, Decode)]
struct Row<'a> {
    #[b(0)]
    payment_ref: &'a str,
    #[b(1)]
    payee: &'a str,
    #[n(2)]
    amount: Units,
    #[b(3)]
    currency: &'a str,
    #[n(4)]
    at_ms: u64,
}

impl SimulatedRail {
    /// The [`Rail::id`], and the `railId` of the extracts.
    pub const ID: &str = "simulated";

    /// Opens or creates the ledger of `account` on `backend`, and returns the rail. `key` signs the
    /// extracts.
    ///
    /// # Errors
    ///
    /// Fails if the ledger is unreadable or corrupt.
    pub fn open(
        backend: Arc<dyn Backend>,
        account: &str,
        key: SecretKey,
        clock: Clock,
    ) -> Result<Self, JournalError> {
        let tail = backend.size()?.checked_sub(TAIL_BYTES);
        let journal = Journal::create(backend, FORMAT)?;
        // Only the last batch can be torn. A row's checksum covers its offset, so a scan can start
        // at any offset at which a row is readable.
        let mut candidates = tail.into_iter().flat_map(|tail| tail..tail + MAX_ROW_BYTES);
        let start_offset = candidates.find(|offset| journal.read(*offset).is_ok());
        let writer = journal
            .scan(start_offset.unwrap_or(Journal::START))
            .recover(b"")?;
        Ok(Self {
            account: account.to_owned(),
            synced_offset: writer.end().into(),
            writer: Mutex::new(Some(writer)),
            key,
            clock,
            journal,
        })
    }

    /// Returns the key that an auditor pins.
    pub fn public_key(&self) -> PublicKey {
        self.key.public_key()
    }

    /// Pays without the gate, as a holder of a real account's credentials could, and returns the
    /// ref. Demonstrates that an audit detects such a payment.
    ///
    /// # Errors
    ///
    /// Fails if the ledger cannot be written.
    pub fn pay_without_gate(
        &self,
        payee: &str,
        amount: Units,
        currency: &str,
    ) -> Result<String, JournalError> {
        let payment_ref =
            derive_payment_ref(&self.synced_offset.load(Ordering::Acquire).to_string());
        self.append([Row {
            payment_ref: &payment_ref,
            payee,
            amount,
            currency,
            at_ms: (self.clock)(),
        }])?;
        Ok(payment_ref)
    }

    /// Returns the signed list of every payment in `[from_ms, to_ms)`.
    ///
    /// # Errors
    ///
    /// Fails if the window is empty, or the ledger cannot be read.
    pub fn extract(&self, from_ms: u64, to_ms: u64) -> Result<SignedExtract, SimulatedRailError> {
        let mut settlements = Vec::new();
        self.for_each_row(Journal::START, |row| {
            if (from_ms..to_ms).contains(&row.at_ms) {
                settlements.push(Settlement {
                    reference: row.payment_ref.into(),
                    amount: row.amount.to_string(),
                    currency: row.currency.into(),
                    timestamp_ms: row.at_ms,
                    beneficiary: Some(row.payee.into()),
                });
            }
        })?;
        let scope = ExtractScope {
            account_id: self.account.clone(),
            rail_id: Self::ID.into(),
            window_start_ms: from_ms,
            window_end_ms: to_ms,
            clock_skew_ms: Some(CLOCK_TOLERANCE_MS),
        };
        Ok(SignedExtract::sign(
            &Extract { scope, settlements },
            &self.key,
        )?)
    }

    fn append<'a>(&self, rows: impl IntoIterator<Item = Row<'a>>) -> Result<(), JournalError> {
        let mut slot = self.writer.lock();
        let mut writer = slot.take().ok_or(JournalError::Halted)?;
        for row in rows {
            writer.push(&[&record::encode(&row)])?;
        }
        writer.commit(b"")?;
        self.synced_offset.store(writer.end(), Ordering::Release);
        *slot = Some(writer);
        Ok(())
    }

    fn for_each_row(
        &self,
        start_offset: u64,
        mut visit: impl FnMut(Row<'_>),
    ) -> Result<(), GateBooksError> {
        let end = self.writer.lock().as_ref().map(JournalWriter::end);
        let (end, mut scan) = (
            end.ok_or(JournalError::Halted)?,
            self.journal.scan(start_offset),
        );
        while scan.position() < end {
            match scan.next_item()? {
                Some(ScanItem::Record { offset, payload }) => {
                    visit(record::decode(payload, offset)?)
                }
                Some(ScanItem::Seal { .. }) => {}
                None => {
                    return Err(GateBooksError::Record {
                        offset: scan.position(),
                    });
                }
            }
        }
        Ok(())
    }
}

impl Rail for SimulatedRail {
    fn id(&self) -> &str {
        Self::ID
    }

    /// Stores the ledger's end offset as the data, so that resolving can skip previous rows.
    fn prepare(&self, request: &Request, _terms: &[u8]) -> Result<Prepared, String> {
        Ok(Prepared {
            payment_ref: derive_payment_ref(&request.nonce),
            data: self
                .synced_offset
                .load(Ordering::Acquire)
                .to_le_bytes()
                .into(),
            ..Prepared::default()
        })
    }

    fn pay(&self, decision: &Decision) -> Payment {
        let mut payments = self.pay_batch(std::slice::from_ref(decision));
        payments.swap_remove(0)
    }

    fn resolve(&self, attempt: &Prepared, _request: &Request) -> Payment {
        let start_offset = attempt
            .data
            .first_chunk()
            .map_or(Journal::START, |end| u64::from_le_bytes(*end));
        let mut status = PaymentStatus::Aborted("the payment never reached the rail".into());
        let scan_result = self.for_each_row(start_offset, |row| {
            if row.payment_ref == attempt.payment_ref {
                status = PaymentStatus::Settled {
                    at_ms: Some(row.at_ms),
                };
            }
        });
        scan_result
            .map_or_else(
                |error| PaymentStatus::Unknown(error.to_string()),
                |()| status,
            )
            .into()
    }

    fn batch_limit(&self) -> usize {
        usize::MAX
    }

    fn pay_batch(&self, decisions: &[Decision]) -> Vec<Payment> {
        let at_ms = (self.clock)();
        let rows = decisions.iter().map(|decision| {
            let Request {
                payee,
                amount,
                currency,
                ..
            } = decision.request();
            Row {
                payment_ref: &decision.prepared().payment_ref,
                payee,
                amount: *amount,
                currency,
                at_ms,
            }
        });
        let status = match self.append(rows) {
            Ok(()) => PaymentStatus::Settled { at_ms: Some(at_ms) },
            Err(error) => PaymentStatus::Unknown(error.to_string()),
        };
        vec![status.into(); decisions.len()]
    }
}

fn derive_payment_ref(seed: &str) -> String {
    format!(
        "sim-{}",
        const_hex::encode(&Hash::of(seed.as_bytes()).0[..16])
    )
}
