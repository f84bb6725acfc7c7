//! Tracks in-flight purchases, so that a duplicate request waits for the first instead of racing
//! it.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::Arc,
};

use cedulon_core::format::Hash;
use cedulon_issuer::Content;
use parking_lot::{Condvar, Mutex};

/// An agent's id, and its idempotency key.
type Key = (String, String);

#[derive(Default, Clone)]
pub(super) struct InFlightPurchases(Arc<Mutex<HashMap<Key, Arc<InFlightPurchase>>>>);

/// The shared state of one in-flight purchase.
pub(super) struct InFlightPurchase {
    pub request_hash: Hash,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// Whether the purchase proceeds to payment. The first of `cancel` and `commit` sets it.
    is_committed: Option<bool>,
    /// The attempt's nonce and the seller's response.
    response: Option<(String, Content)>,
    has_ended: bool,
}

pub(super) enum Claim {
    /// The key was free, and the caller now owns it.
    New(KeyGuard),
    Join(Arc<InFlightPurchase>),
}

/// Owns an idempotency key. Dropping the guard ends its in-flight purchase.
pub(super) struct KeyGuard {
    flights: InFlightPurchases,
    key: Key,
    flight: Arc<InFlightPurchase>,
}

impl InFlightPurchases {
    pub(super) fn claim(&self, key: &Key, request_hash: Hash) -> Claim {
        match self.0.lock().entry(key.clone()) {
            Entry::Occupied(entry) => Claim::Join(entry.get().clone()),
            Entry::Vacant(entry) => {
                let flight = InFlightPurchase {
                    request_hash,
                    state: Mutex::default(),
                    changed: Condvar::new(),
                };
                let flight = entry.insert(flight.into()).clone();
                Claim::New(KeyGuard {
                    flights: self.clone(),
                    key: key.clone(),
                    flight,
                })
            }
        }
    }

    pub(super) fn get(&self, key: &Key) -> Option<Arc<InFlightPurchase>> {
        self.0.lock().get(key).cloned()
    }
}

impl InFlightPurchase {
    /// Cancels the purchase. Returns `false` if it is already committed to paying.
    pub(super) fn cancel(&self) -> bool {
        !*self.state.lock().is_committed.get_or_insert(false)
    }

    /// Commits the purchase to paying. Returns `false` if it is already cancelled.
    pub(super) fn commit(&self) -> bool {
        *self.state.lock().is_committed.get_or_insert(true)
    }

    pub(super) fn publish_response(&self, nonce: String, content: Content) {
        self.state.lock().response = Some((nonce, content));
        self.changed.notify_all();
    }

    pub(super) fn get_response(&self) -> Option<(String, Content)> {
        self.state.lock().response.clone()
    }

    /// Blocks until the response begins, and returns it. Returns `None` if the purchase ends
    /// without one.
    pub(super) fn wait_for_response(&self) -> Option<(String, Content)> {
        self.wait_until(|state| state.response.is_some() || state.has_ended);
        self.get_response()
    }

    pub(super) fn wait_for_end(&self) {
        self.wait_until(|state| state.has_ended);
    }

    fn wait_until(&self, predicate: fn(&State) -> bool) {
        self.changed
            .wait_while(&mut self.state.lock(), |state| !predicate(state));
    }
}

impl KeyGuard {
    pub(super) fn flight(&self) -> Arc<InFlightPurchase> {
        self.flight.clone()
    }
}

impl Drop for KeyGuard {
    fn drop(&mut self) {
        self.flights.0.lock().remove(&self.key);
        self.flight.state.lock().has_ended = true;
        self.flight.changed.notify_all();
    }
}
