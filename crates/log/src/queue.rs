//! Bounds the statements that are queued for the sequencer.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use cedulon_core::scitt::Statement;

use super::{policy_in_force::PolicyInForce, rejection::RegistrationError};

/// Tracks the queue's usage. Each statement counts as its size in KiB, rounded up.
pub(super) struct Queue {
    capacity: usize,
    used: Arc<AtomicUsize>,
}

/// Reserved queue capacity, which is released on drop.
pub(super) struct Reservation {
    used: Arc<AtomicUsize>,
    weight: usize,
}

impl Queue {
    pub(crate) fn new(capacity: usize) -> Self {
        Self {
            capacity,
            used: Arc::default(),
        }
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }

    /// Reserves capacity for `statements`, and replaces those that do not fit with `Busy` errors.
    ///
    /// If the policy enrols keys, other keys may use only half the capacity, so that they cannot
    /// starve the enrolled ones.
    pub(crate) fn reserve(
        &self,
        policy: &PolicyInForce,
        statements: &mut [Result<Statement, RegistrationError>],
    ) -> Reservation {
        let open_capacity = if policy.logged.enrolled.is_empty() {
            self.capacity
        } else {
            self.capacity / 2
        };
        let mut reservation = Reservation {
            used: self.used.clone(),
            weight: 0,
        };
        // Capacity that is freed during the loop is not used, or a checkpoint could overtake its
        // predecessor.
        let mut exhausted_capacity = 0;
        for slot in statements {
            let Ok(statement) = slot else { continue };
            let weight = statement.bytes().len().div_ceil(1024);
            let capacity = if policy.find_enrolled_name(statement.iss()).is_some() {
                self.capacity
            } else {
                open_capacity
            };
            let add_if_fits = |used: usize| Some(used + weight).filter(|after| *after <= capacity);
            if capacity > exhausted_capacity
                && self.used.try_update(Relaxed, Relaxed, add_if_fits).is_ok()
            {
                reservation.weight += weight;
            } else {
                (*slot, exhausted_capacity) = (
                    Err(RegistrationError::Busy),
                    exhausted_capacity.max(capacity),
                );
            }
        }
        reservation
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.used.fetch_sub(self.weight, Relaxed);
    }
}
