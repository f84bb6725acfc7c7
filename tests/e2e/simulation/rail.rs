//! A rail whose ledger no crash or restore of the gate affects.

use std::sync::Mutex;

use cedulon_core::clock::Clock;
use cedulon_issuer::{Decision, Payment, PaymentStatus, Prepared, Rail, Request};

use super::event::Interruption;

pub(super) const RAIL_ID: &str = "bank";

#[derive(Debug, Clone)]
pub(super) struct Transfer {
    /// The request's nonce, which is the rail's idempotency key and the transfer's ref.
    pub nonce: String,
    /// The index of the purchase, which the request carries as its tool.
    pub purchase_index: usize,
    pub payee: String,
    pub amount: u128,
    pub time_ms: u64,
}

pub(super) struct ExternalRail {
    clock: Clock,
    transfers: Mutex<Vec<Transfer>>,
    /// While this is a crash interruption, the gate cannot query the outcome of a payment.
    interruption: Mutex<Option<Interruption>>,
}

impl ExternalRail {
    pub(super) fn new(clock: Clock) -> Self {
        Self {
            clock,
            transfers: Mutex::default(),
            interruption: Mutex::default(),
        }
    }

    pub(super) fn list_transfers(&self) -> Vec<Transfer> {
        self.transfers.lock().unwrap().clone()
    }

    pub(super) fn find_transfer(&self, nonce: &str) -> Option<Transfer> {
        (self.list_transfers().into_iter()).find(|transfer| transfer.nonce == nonce)
    }

    pub(super) fn set_interruption(&self, interruption: Option<Interruption>) {
        *self.interruption.lock().unwrap() = interruption;
    }

    /// Records a transfer, unless the ledger already contains the nonce of `request`.
    pub(super) fn submit_transfer(&self, request: &Request) {
        let is_dropped =
            *self.interruption.lock().unwrap() == Some(Interruption::CrashBeforeTransfer);
        let mut transfers = self.transfers.lock().unwrap();
        if !is_dropped
            && transfers
                .iter()
                .all(|transfer| transfer.nonce != request.nonce)
        {
            transfers.push(Transfer {
                nonce: request.nonce.clone(),
                purchase_index: request.tool.as_ref().unwrap().parse().unwrap(),
                payee: request.payee.clone(),
                amount: request.amount.into(),
                time_ms: (self.clock)(),
            });
        }
    }

    pub(super) fn get_payment_status(&self, nonce: &str) -> PaymentStatus {
        let interruption = *self.interruption.lock().unwrap();
        match (interruption, self.find_transfer(nonce)) {
            (Some(Interruption::CrashBeforeTransfer | Interruption::CrashAfterTransfer), _) => {
                PaymentStatus::Unknown("the connection to the rail was lost".into())
            }
            (_, Some(transfer)) => PaymentStatus::Settled {
                at_ms: Some(transfer.time_ms),
            },
            (_, None) => PaymentStatus::Aborted("the ledger has no such transfer".into()),
        }
    }
}

impl Rail for ExternalRail {
    fn id(&self) -> &str {
        RAIL_ID
    }

    fn prepare(&self, request: &Request, _terms: &[u8]) -> Result<Prepared, String> {
        Ok(Prepared {
            payment_ref: request.nonce.clone(),
            ..Prepared::default()
        })
    }

    fn pay(&self, decision: &Decision) -> Payment {
        self.submit_transfer(decision.request());
        self.get_payment_status(&decision.request().nonce).into()
    }

    fn resolve(&self, _attempt: &Prepared, request: &Request) -> Payment {
        self.get_payment_status(&request.nonce).into()
    }
}
