use serde::Serialize;

/// The reason why a spend is denied. Nothing was reserved or paid.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
#[error("{}: {detail}", code.as_str())]
pub struct Denial {
    /// The stable reason code.
    pub code: Reason,
    /// The human-readable explanation.
    pub detail: String,
    /// The delay until the window has enough capacity, if waiting alone can help.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retry_after_ms: Option<u64>,
    /// The id of the pending [approval request](super::ApprovalRequest).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
}

macro_rules! reasons {
    ($($variant:ident $code:literal $meaning:literal)*) => {
        /// The reason codes. Their text never changes.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
        #[non_exhaustive]
        pub enum Reason {
            $(#[doc = $meaning] #[serde(rename = $code)] $variant,)*
        }

        impl Reason {
            /// Every reason.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// Returns the code.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $code,)*
                }
            }
        }
    };
}

reasons! {
    MalformedRequest "malformed-request" "A field is empty, too long, or contains control characters."
    NonceTooShort "nonce-too-short" "The nonce is too short for 128 bits."
    IdempotencyConflict "idempotency-conflict" "The idempotency key belongs to another request."
    ReplayNonce "replay-nonce" "The nonce was accepted before."
    ManifestRequired "manifest-required" "The policy rejects a spend without a manifest."
    ManifestMalformed "manifest-malformed" "The manifest cannot be read."
    ManifestUnauthenticated "manifest-unauthenticated" "No pinned publisher has the manifest's `kid`."
    ManifestBadSig "manifest-bad-sig" "The manifest's signature does not verify."
    ExpiredManifest "expired-manifest" "The manifest has expired."
    ManifestMismatch "manifest-mismatch" "The amount, currency or payee is not the manifest's."
    AmountNotPositive "amount-not-positive" "The amount is zero."
    ScopeCurrency "scope-currency" "The policy has no limits for the currency."
    LimitAmount "limit-amount" "The amount is over the limit for one payment."
    ScopePayee "scope-payee" "The payee is not on the list."
    ScopeTool "scope-tool" "The tool is not on the list, or is not named."
    Velocity "velocity" "The window already contains the maximum number of payments."
    LimitCumulative "limit-cumulative" "The amount exceeds the window's remaining budget."
    ApprovalRequired "approval-required" "A person must approve the payee or the amount first."
    ApprovalRefused "approval-refused" "A person has rejected the payment."
    AgentRevoked "agent-revoked" "The agent is revoked, or unknown."
    Paused "paused" "The operator has paused this agent, or all spending."
    RestoreUnconfirmed "restore-unconfirmed" "The books may be an old copy, and the operator has not resumed."
    UnreceiptedPayment "unreceipted-payment" "Money left the wallet without the gate, and the operator has not resumed."
    InsufficientFunds "insufficient-funds" "The wallet's balance does not cover it."
    TooManyOpen "too-many-open" "Too many attempts await their outcome."
    RailRefused "rail-refused" "The rail is not configured, or cannot make this payment."
    ScopeHost "scope-host" "The seller's host is not on the list."
    UrlRefused "url-refused" "The seller's address is private, or not https, and its host is not allowed."
    TermsRefused "terms-refused" "The seller's 402 offers no way to pay that the gate and its policy accept."
    NoRoom "no-room" "The gate has no space to store the purchased content."
    Cancelled "cancelled" "The caller cancelled the purchase before anything was signed."
    DecisionBadSig "decision-bad-sig" "The token is not a Decision Token of this key."
    DecisionExpired "decision-expired" "The token has expired."
    DecisionMismatch "decision-mismatch" "The token is for another request."
    DecisionReplay "decision-replay" "The token has been used."
    ClockJumped "clock-jumped" "The gate's clock has jumped ahead, and nothing has confirmed it."
    KeyRevoked "key-revoked" "The gate's key is revoked at the witness."
    EngineFault "engine-fault" "The signer or the source of randomness failed."
}

impl Reason {
    /// Returns a denial with this reason and `detail`.
    pub fn with_detail(self, detail: impl ToString) -> Denial {
        Denial {
            code: self,
            detail: detail.to_string(),
            retry_after_ms: None,
            approval: None,
        }
    }

    /// Returns a denial with `detail` unless `condition` is true.
    pub fn deny_unless<D: ToString>(
        self,
        condition: bool,
        detail: impl FnOnce() -> D,
    ) -> Result<(), Denial> {
        condition
            .then_some(())
            .ok_or_else(|| self.with_detail(detail()))
    }
}
