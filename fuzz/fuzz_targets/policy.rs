//! A gate's policy. Every policy that the gate accepts must also parse as an auditor's
//! `PolicyDocument`.
#![no_main]

use cedulon_issuer::Policy;
use cedulon_verifier::audit::PolicyDocument;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(policy) = text.parse::<Policy>().map_err(|error| error.to_string()) {
        PolicyDocument::read_all(str::from_utf8(policy.canonical()).unwrap()).unwrap();
    }
});
