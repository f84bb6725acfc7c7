//! A gate whose key signs only short messages.

use std::sync::Arc;

use cedulon_issuer::{Gate, Order, Reason, State};

use super::fixture::{GateFixture, build_order, denial_reason, spend};
use crate::{
    message_limits::{LimitedKey, YUBIHSM_MESSAGE_BYTES},
    support::derive_test_key,
};

fn start_gate(fixture: &GateFixture, max_bytes: usize) -> Gate {
    let key = fixture.key.clone();
    fixture.start_with(|settings| settings.signer = Arc::new(LimitedKey { key, max_bytes }))
}

#[test]
fn a_payment_whose_receipt_the_key_cannot_sign_is_not_made() {
    // The key can sign the Decision Token, but not the receipt.
    let payee = "p".repeat(512);
    let fixture = GateFixture::new(&[("\"shop\"", &format!("{payee:?}"))]);
    let gate = start_gate(&fixture, 700);
    let result = spend(
        &gate,
        Order {
            payee,
            ..build_order(1, 100)
        },
    );
    assert_eq!(denial_reason(result), Some(Reason::EngineFault));
    assert_eq!(fixture.count_payments(), 0);
}

#[test]
fn a_yubihsms_limit_permits_a_payment_to_the_longest_payee() {
    let payee = "p".repeat(512);
    let fixture = GateFixture::new(&[("\"shop\"", &format!("{payee:?}"))]);
    let gate = start_gate(&fixture, YUBIHSM_MESSAGE_BYTES);
    let attempt = spend(
        &gate,
        Order {
            payee,
            ..build_order(1, 100)
        },
    )
    .unwrap();
    assert_eq!(attempt.state, State::Settled);
    gate.close_epoch().wait().unwrap();
}

#[test]
fn a_rotation_to_a_key_that_cannot_sign_an_open_attempts_receipt_is_rejected() {
    let gate = GateFixture::new(&[]).start();
    gate.decide(build_order(1, 100)).wait().unwrap();
    let new_key = LimitedKey {
        key: derive_test_key(7),
        max_bytes: 700,
    };
    assert_eq!(
        denial_reason(gate.rotate(Arc::new(new_key)).wait()),
        Some(Reason::EngineFault)
    );
}
