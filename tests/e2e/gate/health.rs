//! `/healthz` of a gate whose spends all fail.

use std::{
    net::TcpListener,
    sync::{Arc, Mutex},
};

use cedulon_core::format::{PublicKey, SecretKey, SignError, Signer};
use cedulon_issuer::{Credentials, Gate};
use witness_api::{RunningServer, gate::Service};

use super::fixture::{GateFixture, HOUR};
use crate::support::gate::wait_until;

/// A token that fails while `is_failing` is set, and hangs while it is locked.
struct MockToken {
    key: SecretKey,
    is_failing: Mutex<bool>,
}

impl Signer for MockToken {
    fn public_key(&self) -> PublicKey {
        self.key.public_key()
    }

    fn sign(&self, message: &[u8]) -> Result<[u8; 64], SignError> {
        match *self.is_failing.lock().unwrap() {
            true => Err(SignError::new("timed out")),
            false => self.key.sign(message),
        }
    }
}

fn serve_gate(gate: Gate) -> RunningServer {
    let tokens = ["a", "b", "c", "d"].map(|letter| letter.repeat(32));
    let service = Service {
        gate: Arc::new(gate),
        credentials: Credentials::new(tokens.each_ref().map(String::as_str)).unwrap(),
        folder: None,
        simulated_rail: None,
        purchases: None,
    };
    witness_api::gate::serve(service, TcpListener::bind("127.0.0.1:0").unwrap()).unwrap()
}

fn serve_gate_with_token(fixture: &GateFixture) -> (RunningServer, Arc<MockToken>) {
    let token = Arc::new(MockToken {
        key: fixture.key.clone(),
        is_failing: Mutex::new(false),
    });
    let gate = fixture.start_with(|settings| settings.signer = token.clone());
    (serve_gate(gate), token)
}

fn get_health_status(server: &RunningServer) -> u16 {
    let request = ureq::get(format!("{}/healthz", server.url())).config();
    let response = request.http_status_as_error(false).build().call();
    response.unwrap().status().as_u16()
}

#[test]
fn healthz_is_503_exactly_while_the_token_fails() {
    let fixture = GateFixture::new(&[]);
    let (server, token) = serve_gate_with_token(&fixture);
    assert_eq!(get_health_status(&server), 200);
    *token.is_failing.lock().unwrap() = true;
    wait_until(|| get_health_status(&server) == 503);
    *token.is_failing.lock().unwrap() = false;
    wait_until(|| get_health_status(&server) == 200);
}

#[test]
fn healthz_is_503_while_the_signer_hangs() {
    let fixture = GateFixture::new(&[]);
    let (server, token) = serve_gate_with_token(&fixture);
    let hang_guard = token.is_failing.lock().unwrap();
    assert_eq!(get_health_status(&server), 503);
    drop(hang_guard);
    wait_until(|| get_health_status(&server) == 200);
}

#[test]
fn healthz_is_503_after_an_unconfirmed_clock_jump() {
    let fixture = GateFixture::new(&[]);
    let gate = fixture.start_with(|settings| settings.steady_clock = fixture.true_clock());
    fixture.set_clock_error(HOUR.cast_signed());
    assert_eq!(get_health_status(&serve_gate(gate)), 503);
}
