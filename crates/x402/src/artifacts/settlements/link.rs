//! Finds the settlements that match a receipt.

use std::ops::Range;

use cedulon_core::parallel;
use foldhash::{HashMap, HashSet};

use super::{KnownSettlement, SettlementKey, Settlements};
use crate::{
    artifacts::{id::Identifier, offer_receipt::Commitment},
    evm::Word,
};

/// A commitment is opened by trying the payer's settlements, nearest in time first. Without this
/// limit, many receipts that match nothing would take quadratic time.
const MAX_OPENING_ATTEMPTS: usize = 1 << 16;

/// The payment details that a receipt signs.
#[derive(Default)]
pub(crate) struct SignedPayment<'a> {
    pub network: &'a str,
    pub payer: &'a str,
    pub issued_at: u64,
    pub transaction: &'a str,
    pub log_index: Option<u64>,
    /// Asset, payee and amount.
    pub terms: Option<[&'a str; 3]>,
    pub commitment: Option<(&'a Commitment, Option<Word>)>,
}

/// The settlements that match a receipt. All lie within `span` of the [`SettlementIndex`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Link {
    pub span: Range<usize>,
    pub candidates: usize,
    pub kind: LinkKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum LinkKind {
    /// The receipt identifies the settlements by a signed transaction or an opened commitment.
    Identified,
    /// Only the payer and time match the receipt.
    ByTime,
    /// The receipt does not prove that any candidate is its payment, for the given reason.
    Unproven(&'static str),
}

/// Settlements sorted by network, payer and chain order, so that those of one payer, time range or
/// transaction are contiguous.
#[derive(Debug)]
pub(crate) struct SettlementIndex {
    settlements: Vec<KnownSettlement>,
    by_transaction: Vec<usize>,
    /// The first and last index, and the count, of each payer's memo.
    memos: HashMap<(Identifier, Word), (usize, usize, usize)>,
    window_ms: u64,
    pub is_limited_to_payees: bool,
}

impl SettlementIndex {
    /// Builds the index. Excludes zero-value settlements and, unless `payees` is empty, those to
    /// other payees.
    pub(crate) fn new(
        settlements: Settlements,
        payees: &HashSet<Identifier>,
        window_ms: u64,
    ) -> Self {
        let mut sorted = settlements.0;
        let is_other_payee = |payee: &Identifier| !payees.is_empty() && !payees.contains(payee);
        sorted.retain(|settlement| {
            settlement.amount.as_deref() != Some("0")
                && !settlement.payee.as_ref().is_some_and(is_other_payee)
        });
        parallel::sort_by(&mut sorted, |left, right| {
            left.sort_key().cmp(&right.sort_key())
        });
        let mut by_transaction: Vec<_> = (0..sorted.len()).collect();
        let order = |index: usize| (&sorted[index].transaction, index);
        parallel::sort_by(&mut by_transaction, |&left, &right| {
            order(left).cmp(&order(right))
        });
        let mut memos = HashMap::default();
        for (index, settlement) in sorted.iter().enumerate() {
            if let Some(SettlementKey::MemoHash(memo)) = settlement.key {
                let seen = memos
                    .entry((settlement.payer.clone(), memo))
                    .or_insert((index, index, 0));
                *seen = (seen.0, index, seen.2 + 1);
            }
        }
        Self {
            settlements: sorted,
            by_transaction,
            memos,
            window_ms,
            is_limited_to_payees: !payees.is_empty(),
        }
    }

    pub(crate) fn get(&self, index: usize) -> &KnownSettlement {
        &self.settlements[index]
    }

    /// Returns the indexes of the settlements in `transaction`, in ascending order.
    pub(crate) fn find_in_transaction(&self, transaction: &str) -> &[usize] {
        self.find_by_transaction_id(Some(Identifier::new(transaction)))
    }

    fn find_by_transaction_id(&self, transaction: Option<Identifier>) -> &[usize] {
        let indexes = &self.by_transaction;
        let start =
            indexes.partition_point(|&index| self.settlements[index].transaction < transaction);
        let count = indexes[start..]
            .partition_point(|&index| self.settlements[index].transaction == transaction);
        &indexes[start..start + count]
    }

    /// Returns the link for `payment`, or the reason why no settlement matches.
    pub(crate) fn link_payment(&self, payment: &SignedPayment<'_>) -> Result<Link, &'static str> {
        let payer = (payment.network, &Identifier::new(payment.payer));
        let start = self
            .settlements
            .partition_point(|settlement| settlement.sort_key().0 < payer);
        let payer_range = start
            ..start
                + self.settlements[start..]
                    .partition_point(|settlement| settlement.sort_key().0 == payer);
        if payer_range.is_empty() {
            return Err("no settlement that was given is a payment by this payer on this network");
        }
        let opening = payment
            .commitment
            .filter(|(commitment, _)| commitment.hash().is_some());
        let unopened_reason = match opening {
            None => None,
            Some((commitment, _))
                if ![Commitment::EIP3009, Commitment::SVM_MEMO].contains(&&*commitment.method) =>
            {
                Some("the commitment's method is unknown")
            }
            Some((_, None)) => Some("the commitment cannot be opened without the salt"),
            Some((commitment, Some(salt))) => {
                match self.open_commitment(payment, payer_range.clone(), commitment, salt)? {
                    Some(link) => return Ok(link),
                    None => Some("the commitment opens to none of the 65,536 nearest settlements"),
                }
            }
        };
        if !payment.transaction.is_empty() {
            let indexes =
                slice_to_span(self.find_in_transaction(payment.transaction), &payer_range);
            if !indexes.is_empty() {
                let matching = indexes.iter().copied();
                let matching =
                    matching.filter(|&index| self.settlements[index].matches_payment(payment));
                return link_from_indexes(matching)
                    .ok_or("no settlement in the transaction matches the receipt");
            }
        }
        self.link_by_time(payment, payer_range, unopened_reason)
    }

    /// Links a payment that identifies no settlement in `payer_range`, using its time.
    fn link_by_time(
        &self,
        payment: &SignedPayment<'_>,
        payer_range: Range<usize>,
        unopened_reason: Option<&'static str>,
    ) -> Result<Link, &'static str> {
        let (window, unproven_reason) = match self.settlements[payer_range.start].timestamp_ms {
            None => (payer_range, Some("the settlements have no timestamps")),
            Some(_) => {
                let issued_ms = payment.issued_at.saturating_mul(1000);
                let from_ms = issued_ms.saturating_sub(self.window_ms);
                let to_ms = (issued_ms.saturating_add(self.window_ms)).saturating_add(1000);
                let window = self.find_first_at_or_after(&payer_range, from_ms)
                    ..self.find_first_at_or_after(&payer_range, to_ms);
                let no_transaction_reason = "the settlements name no transactions";
                (window, payment.terms.map(|_| no_transaction_reason))
            }
        };
        let (span, candidates) = if payment.transaction.is_empty() {
            if window.is_empty() {
                return Err(
                    "no settlement that was given has this payer and a time near `issuedAt`",
                );
            }
            (window.clone(), window.len())
        } else {
            // An extract row may have no transaction, and only such a row can still match.
            let indexes = slice_to_span(self.find_by_transaction_id(None), &window);
            let (first, last) = (indexes.first().zip(indexes.last()))
                .ok_or("no settlement that was given has this payer and transaction")?;
            (*first..last + 1, indexes.len())
        };
        let unproven_reason = unopened_reason.or(unproven_reason);
        Ok(Link {
            span,
            candidates,
            kind: unproven_reason.map_or(LinkKind::ByTime, LinkKind::Unproven),
        })
    }

    /// Finds the settlement that opens `commitment`. Returns `None` if `MAX_OPENING_ATTEMPTS` is
    /// reached first.
    fn open_commitment(
        &self,
        payment: &SignedPayment<'_>,
        payer_range: Range<usize>,
        commitment: &Commitment,
        salt: Word,
    ) -> Result<Option<Link>, &'static str> {
        let middle =
            self.find_first_at_or_after(&payer_range, payment.issued_at.saturating_mul(1000));
        let outward = (0..payer_range.len())
            .flat_map(|step| [Some(middle + step), middle.checked_sub(step + 1)]);
        let mut attempts = outward
            .flatten()
            .filter(|index| payer_range.contains(index))
            .take(MAX_OPENING_ATTEMPTS);
        let (hash, payer) = (
            commitment.hash(),
            self.settlements[payer_range.start].payer.to_bytes(),
        );
        let opened_index = attempts.find(|&index| {
            self.settlements[index].compute_commitment(&commitment.method, payer.as_deref(), salt)
                == hash
        });
        let Some(opened_index) = opened_index else {
            let all_tried = payer_range.len() <= MAX_OPENING_ATTEMPTS;
            return all_tried
                .then_some("with this salt, the commitment opens to no settlement that was given")
                .map_or(Ok(None), Err);
        };
        let settlement = &self.settlements[opened_index];
        let (first, last, candidates) = match settlement.key {
            Some(SettlementKey::MemoHash(memo)) => self.memos[&(settlement.payer.clone(), memo)],
            _ => (opened_index, opened_index, 1),
        };
        if payment.transaction.is_empty() || settlement.transaction.is_none() {
            let (span, kind) = (first..last + 1, LinkKind::Identified);
            return Ok(Some(Link {
                span,
                candidates,
                kind,
            }));
        }
        let indexes = self
            .find_in_transaction(payment.transaction)
            .iter()
            .copied();
        let matching = indexes.filter(|index| {
            payer_range.contains(index) && self.settlements[*index].key == settlement.key
        });
        link_from_indexes(matching)
            .map(Some)
            .ok_or("the commitment opens to a settlement in another transaction")
    }

    fn find_first_at_or_after(&self, payer_range: &Range<usize>, time_ms: u64) -> usize {
        payer_range.start
            + self.settlements[payer_range.clone()]
                .partition_point(|settlement| settlement.timestamp_ms < Some(time_ms))
    }
}

/// Returns the elements of the sorted `indexes` that lie in `span`.
fn slice_to_span<'a>(indexes: &'a [usize], span: &Range<usize>) -> &'a [usize] {
    let from = |bound| indexes.partition_point(|&index| index < bound);
    &indexes[from(span.start)..from(span.end)]
}

fn link_from_indexes(mut indexes: impl Iterator<Item = usize>) -> Option<Link> {
    let first = indexes.next()?;
    let (last, candidates) = indexes.fold((first, 1), |(_, count), index| (index, count + 1));
    let (span, kind) = (first..last + 1, LinkKind::Identified);
    Some(Link {
        span,
        candidates,
        kind,
    })
}

impl KnownSettlement {
    fn sort_key(&self) -> ((&str, &Identifier), impl Ord) {
        let chain_order = (
            self.timestamp_ms,
            self.block_number,
            &self.transaction,
            self.log_index,
        );
        ((&self.network, &self.payer), chain_order)
    }

    /// Returns `true` if the asset, payee and amount match, ignoring unknown values.
    pub(crate) fn has_terms(&self, [asset, payee, amount]: [&str; 3]) -> bool {
        self.asset == Identifier::new(asset)
            && self
                .payee
                .as_ref()
                .is_none_or(|actual| *actual == Identifier::new(payee))
            && self.amount.as_deref().is_none_or(|actual| actual == amount)
    }

    fn matches_payment(&self, payment: &SignedPayment<'_>) -> bool {
        let indexes = payment.log_index.zip(self.log_index);
        indexes.is_none_or(|(signed, actual)| signed == actual)
            && payment.terms.is_none_or(|terms| self.has_terms(terms))
    }

    fn compute_commitment(&self, method: &str, payer: Option<&[u8]>, salt: Word) -> Option<Word> {
        let ((Some(SettlementKey::Nonce(key)), Commitment::EIP3009)
        | (Some(SettlementKey::MemoHash(key)), Commitment::SVM_MEMO)) = (&self.key, method)
        else {
            return None;
        };
        Some(Commitment::compute(
            method,
            [&self.asset.to_bytes()?, payer?, &key.0, &salt.0],
        ))
    }
}
