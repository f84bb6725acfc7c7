//! The conditions that an audit reports.

use std::fmt;

use cedulon_core::scitt::ForkKind;
use serde::{Serialize, Serializer};

/// Declares [`Code`]. In the advice, `[a | b]` is `a` for an audit with flags, and `b` for a plan.
macro_rules! codes {
    ($(
        $variant:ident $name:literal $title:literal
        $($prefix:literal)? $([$flags:literal | $plan:literal] $($suffix:literal)?)?;
    )*) => {
        /// A condition. Reports list conditions in this order: causes before what follows from them.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum Code {
            $(#[doc = $title] $variant,)*
        }

        impl Code {
            /// Every code.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Returns the identifier, such as `settlement-without-receipt`.
            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// Returns the description for non-programmers.
            pub fn title(self) -> &'static str {
                match self { $(Self::$variant => $title,)* }
            }

            /// Returns the recommended action, which other findings may make impossible.
            pub fn advice(self) -> &'static str {
                match self { $(Self::$variant => concat!($($prefix,)? $($flags, $($suffix)?)?),)* }
            }

            /// Returns the advice for a plan, which names settings and periods instead of flags.
            pub(super) fn plan_advice(self) -> &'static str {
                match self { $(Self::$variant => concat!($($prefix,)? $($plan, $($suffix)?)?),)* }
            }
        }
    };
}

codes! {
    TrustKeyUnreadable "trust-key-unreadable" "A key given for this audit cannot be read"
        "Get the key again from its owner. This says nothing about the books or the extract.";
    PresentedObjectMalformed "presented-object-malformed" "Part of the books is damaged"
        "Ask the issuer for a fresh copy of the file. Do not edit signed bytes.";
    ExtractKeyMismatch "extract-key-mismatch" "The extract is not signed by the key pinned for the rail"
        "Get the extract from the rail itself, and confirm the rail's key.";
    ExtractScopeMismatch "extract-scope-mismatch" "The extract does not cover what is audited"
        "Ask the rail for extracts of this account that cover the whole period, edge to edge.";
    ExtractSettlementMismatch "extract-settlement-mismatch" "The list of settlements differs from the extract"
        "Find out who made the list. The extract is what was reconciled.";
    IssuerKeyMismatch "issuer-key-mismatch" "Signed by a key that is not the issuer's"
        "If the issuer confirms this key out of band, add it "
        ["with --issuer-key. " | "to `issuer_keys`. "]
        "Until then the object counts for nothing.";
    KeyRevoked "key-revoked" "Signed by a revoked key, and not witnessed before the revocation"
        "Do not rely on it: anyone may hold that key. Ask the issuer when it lost the key, and to account for these payments.";
    WitnessInvalid "witness-invalid" "The witness's answer does not verify"
        "Confirm the witness's key and ask again. The fault is the witness's, not the issuer's.";
    Equivocation "equivocation" "The issuer signed two sets of books"
        "Rely on neither set. "
        ["Keep the proof with --save: " | "The proof is in the evidence folder, and "]
        "anyone can check it with `witness verify`.";
    PrefixDeleted "prefix-deleted" "Earlier epochs were left out of the books"
        "Ask the issuer for its books from the witnessed genesis, or for every epoch of the period "
        ["with --after." | "and the checkpoint before them, for `after`."];
    CheckpointWithheld "checkpoint-withheld" "A witnessed epoch is missing from the books"
        "Ask the issuer for that checkpoint and its receipts.";
    ReceiptsRootMismatch "receipts-root-mismatch" "The anchor commits to other receipts than the books hold"
        "Ask the issuer for the receipts that it anchored. Others may hold proofs of receipts that these books lack.";
    MalformedAmount "malformed-amount" "An amount is not a whole number of minor units"
        "Ask its signer for the true amount. It is left out of every total.";
    SettlementWithoutReceipt "settlement-without-receipt" "Money left the account without a receipt"
        "Ask the issuer to account for the payment, and find out what else can reach the rail.";
    SettlementMismatch "settlement-mismatch" "The rail and the receipt disagree about a payment"
        "Ask the rail to confirm the amount and currency, and the issuer to explain the difference.";
    BeneficiaryMismatch "beneficiary-mismatch" "The money went to someone other than the payee"
        "Ask the rail who holds the receiving account.";
    ReceiptWithoutSettlement "receipt-without-settlement" "A receipt claims a payment that the rail does not show"
        "Ask the rail about the reference, and whether it was settled from another account or later.";
    DuplicateRef "duplicate-ref" "A payment reference is used more than once"
        "Check that no file was given twice; otherwise ask whether the payment was repeated.";
    DuplicateNonce "duplicate-nonce" "Two receipts have the same nonce"
        "Ask the issuer whether one request was paid twice. A nonce names one payment attempt.";
    PolicyBreach "policy-breach" "A payment breaks the policy that its receipt names"
        "Ask the issuer how the payment got past its gate, and who else holds the issuer's key.";
    SettledWithoutRef "settled-without-ref" "A settled receipt names no payment"
        "Ask the issuer for the rail's reference.";
    ReceiptChainBreak "receipt-chain-break" "A receipt is missing, altered or out of its chain"
        "Ask the issuer for every receipt, unaltered. If the books start part-way, give the checkpoint before them "
        ["with --after." | "under `after`."];
    CheckpointTotalMismatch "checkpoint-total-mismatch" "A checkpoint disagrees with its receipts or its chain"
        "Ask the issuer for the epoch's checkpoint, the one before it, and all its receipts.";
    CheckpointHeadMismatch "checkpoint-head-mismatch" "A checkpoint does not end at its last receipt"
        "Ask the issuer for the receipt that the checkpoint names.";
    WindowCoverage "window-coverage" "The checkpoints do not cover the receipts exactly once"
        "Ask the issuer for the missing checkpoints, and to close any epoch that is still open.";
    ManifestKeyMismatch "manifest-key-mismatch" "A manifest is not signed by a seller's key"
        "Get the manifest and its key from the seller.";
    ManifestTermsMismatch "manifest-terms-mismatch" "A payment breaks the terms that it names"
        "Ask the issuer why its policy allowed the payment.";
    ManifestFlagMismatch "manifest-flag-mismatch" "A receipt is unclear about having a manifest"
        "Ask the issuer which terms applied, and to correct its signer.";
    CountersignBad "countersign-bad" "A countersignature does not verify"
        "Get the countersignature and its key from the payee.";
    DeliveryMismatch "delivery-mismatch" "The payee delivered something other than what was agreed"
        "Keep the manifest, the receipt and the countersignature as evidence for a dispute.";
    MalformedPolicyHash "malformed-policy-hash" "A receipt's policy hash is not a SHA-256"
        "Ask the issuer which policy applied, and to correct its signer.";
    MalformedManifestHash "malformed-manifest-hash" "A receipt's manifest hash is not a SHA-256"
        "Ask the issuer which terms applied, and to correct its signer.";
    MalformedAcceptanceCriteriaHash "malformed-acceptance-criteria-hash" "A manifest's acceptance hash is not a SHA-256"
        "Ask the seller what was to be delivered. No delivery can be compared with it.";
    MalformedApTwoMandateHash "malformed-ap-two-mandate-hash" "A manifest's mandate hash is not a SHA-256"
        "Ask the seller which mandate applied.";
    UnauthenticatedExtract "unauthenticated-extract" "Nothing shows that the settlements come from the rail"
        ["Get a signed extract (--extract) and the rail's key (--rail-key) from the rail." | "Get signed extracts and their key from the rail, for `extracts` and `rail_keys`."];
    SettlementComparisonSkipped "settlement-comparison-skipped" "Receipts were not compared with settlements"
        "Repeat the audit with readable keys and an extract that the rail signed.";
    UnstatedAuditWindow "unstated-audit-window" "The auditor stated no period"
        "State it with --from and --to.";
    UnstatedAuditScope "unstated-audit-scope" "The auditor stated no account or no rail"
        "State them with --account and --rail.";
    BoundaryDeferred "boundary-deferred" "A payment at the edge of the window is undecided"
        ["Repeat the audit with the neighbouring window's extract and books." | "Audit the next period, which matches the payment or fails on it."];
    InTransit "in-transit" "A payment may be booked outside the evidence"
        ["Repeat the audit with rows and books that reach past the period by the booking lag." | "Audit the next period, which matches the payment or fails on it."];
    PeriodSkipped "period-skipped" "Time was left out between two audits"
        "Audit that time, and then each later period again.";
    PeriodNotCovered "period-not-covered" "The books do not cover the whole period"
        "Ask the issuer for the missing epochs, and to close any that is still open. If it no longer uses a key, it should revoke that key.";
    WitnessNotPinned "witness-not-pinned" "No witness confirms that these are the only books"
        ["Give the issuer's witness with --witness and --witness-key, or accept the risk with --no-witness." | "List the issuer's witness under `[[witnesses]]`, or accept the risk with `no_witness = true`."];
    CheckpointTotalsRedacted "checkpoint-totals-redacted" "A checkpoint withholds its totals"
        "Rely on the sum of the receipts; the count and the last receipt were still checked.";
    CheckpointNotAnchored "checkpoint-not-anchored" "A checkpoint is not witnessed"
        "Ask the issuer to register it with `witness anchor` before the allowed delay has passed, and repeat the audit.";
    AnchoredLate "anchored-late" "A checkpoint was witnessed late"
        "Ask the issuer why: it could rewrite the epoch until then. If you accept the reason, repeat the audit with a longer "
        ["--max-delay." | "`max_delay`."];
    PredecessorNotPinned "predecessor-not-pinned" "The issuer's earlier key was not audited"
        "Add that key "
        ["with --issuer-key, " | "to `issuer_keys`, "]
        "and its books if they reach into the period.";
    SuccessionUnproven "succession-unproven" "The witness does not confirm a change of key"
        "Ask the issuer to register the old key's succession and revocation, and for the old key's books up to its last epoch.";
    VelocityExceeded "velocity-exceeded" "More payments settled in a short time than the policy allows"
        "Ask the issuer when its gate allowed each. Payments that were allowed apart can settle together.";
    PolicyMissing "policy-missing" "Receipts name a policy that was not given"
        "Ask the issuer for that version, from its gate's folder `policies`.";
    CarriedKeyMismatch "carried-key-mismatch" "A file shows a key other than its signer's"
        "Find out who edited the file. The signature itself is good.";
    UnauthenticatedManifest "unauthenticated-manifest" "Nothing shows who offered a manifest's terms"
        ["Give the seller's key with --manifest-key." | "Add the seller's key to `manifest_keys`."];
    ManifestCoversNoReceipt "manifest-covers-no-receipt" "No receipt names a manifest in the books"
        "Do not take it as authority for any payment here.";
    ManifestMissing "manifest-missing" "A receipt names a manifest that is not in the books"
        "Ask the issuer for the manifest, so that its terms can be compared.";
    UnauthenticatedCountersigner "unauthenticated-countersigner" "Nothing shows who made a countersignature"
        ["Give the payee's key with --payee-key." | "Add the payee's key to `payee_keys`."];
    CountersignMissing "countersign-missing" "A payee whose key was given has not countersigned"
        "Ask the payee whether it accepted the receipt. The receipt itself stands.";
    PayeeKeyUnused "payee-key-unused" "No receipt names a payee whose key was given"
        "Spell the payee in "
        ["--payee-key " | "`payee_keys` "]
        "exactly as the receipts do. If it was not paid, nothing is amiss.";
    CounterpartyUnbound "counterparty-unbound" "Only the issuer says who was paid"
        "Ask the rail to name each beneficiary, or sellers to name the payee in their manifests.";
    TokensNotAudited "tokens-not-audited" "Decision tokens play no part in an audit"
        "To check that payments met the policy, "
        ["give the issuer's policy documents with --policy." | "list the issuer's policy documents under `policies`."];
    PqSignatureUnchecked "pq-signature-unchecked" "The post-quantum half of a hybrid signature is unchecked"
        "The verdict relies on Ed25519 alone. If you require ML-DSA too, check it with a hybrid verifier.";
    IncomingPayment "incoming-payment" "Money came into the account"
        "Check refunds and deposits by other means. They match no receipt and offset no payment.";
    Withdrawal "withdrawal" "The operator took money out of the account"
        "Confirm that the payee is the operator's own. No limit of the policy applies to it.";
    WitnessOutvoted "witness-outvoted" "One of several witnesses does not vouch for the books"
        "Nothing is needed, since most of them do. The other notes say what this one lacks.";
    WitnessNotRemembered "witness-not-remembered" "This machine remembers nothing about the witness"
        "Set WITNESS_STATE to a folder that can be written, so that later audits notice if the witness goes back to an older log.";
}

impl Code {
    /// Returns the finding code for a fork of `kind`.
    pub fn from_fork_kind(kind: ForkKind) -> Self {
        match kind {
            ForkKind::Equivocation => Self::Equivocation,
            ForkKind::PrefixDeletion => Self::PrefixDeleted,
        }
    }

    /// Whether this code makes the audit's evidence unreliable, so that no guarantee is
    /// unconditional.
    pub(super) fn is_evidence_error(self) -> bool {
        matches!(
            self,
            Self::TrustKeyUnreadable
                | Self::PresentedObjectMalformed
                | Self::ExtractKeyMismatch
                | Self::ExtractScopeMismatch
                | Self::ExtractSettlementMismatch
                | Self::IssuerKeyMismatch
                | Self::KeyRevoked
                | Self::ManifestKeyMismatch
        )
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Serialize for Code {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plan_advice_never_names_a_flag() {
        // A plan always states these.
        let unreachable = [Code::UnstatedAuditWindow, Code::UnstatedAuditScope];
        for code in Code::ALL.iter().filter(|code| !unreachable.contains(code)) {
            assert!(!code.plan_advice().contains("--"), "{code}");
        }
    }
}
