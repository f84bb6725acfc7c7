//! A rejection applies to its purchase after a change of `payee_hosts`.

use cedulon_issuer::{GateError, Order, Reason};

use super::fixture::{self, GateFixture, HOUR, denial_reason, spend};

fn build_order(payee: &str, payee_vouched: bool) -> Order {
    Order {
        payee: payee.into(),
        payee_vouched,
        ..fixture::build_order("key", 5)
    }
}

#[test]
fn a_rejected_request_is_not_paid_after_its_host_may_name_any_payee() {
    let fixture = GateFixture::new(&[("payees", "new_payees = 'ask'\npayees")]);
    let gate = fixture.start();
    let id = match spend(&gate, build_order("newcomer", false)) {
        Err(GateError::Denied(denial)) => denial.approval.unwrap(),
        result => panic!("expected a denial, got {result:?}"),
    };
    gate.decide_approval(&id, false).wait().unwrap();
    for payee in ["newcomer", "rotated"] {
        assert_eq!(
            denial_reason(spend(&gate, build_order(payee, true))),
            Some(Reason::ApprovalRefused)
        );
    }
    fixture.advance_time(24 * HOUR);
    assert_eq!(
        denial_reason(spend(&gate, build_order("newcomer", true))),
        None
    );
}
