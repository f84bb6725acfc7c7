//! Verification of proof files, equivalent to `witness verify`.

use cedulon_core::{
    format::{AnyKey, DidX509},
    money::Money,
    scitt::Salts,
    tlog::TrustPolicy,
};
use cedulon_verifier::verify::{MAX_FILE_BYTES, ProvenReceipt, Verified, verify};
use serde::Deserialize;
use serde_json::json;

use crate::{
    Failure, Input,
    input::{File, Text, parse},
    to_json,
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Options {
    proof: File,
    witness_key: Option<Text>,
    issuer_key: Option<Text>,
    object: Option<File>,
    opening: Option<Text>,
    quorum: Option<Text>,
    cosigned: Option<Text>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ReceiptOptions {
    proof: File,
    witness_key: Text,
    issuer_key: Text,
}

pub(crate) fn verify_any_proof(input: &Input) -> Result<String, Failure> {
    serialize_verified(&verify_with_options(input, &input.parse_options()?)?)
}

/// Verifies a receipt proof, as a seller does. Rejects every other kind of proof, because a fork
/// proof also verifies.
pub(crate) fn verify_receipt_proof(input: &Input) -> Result<String, Failure> {
    let options: ReceiptOptions = input.parse_options()?;
    let verified = verify(
        check_proof_size(input, &options.proof)?,
        Some(&input.parse("witnessKey", &options.witness_key)?),
        Some(&input.parse("issuerKey", &options.issuer_key)?),
    )?;
    match verified.receipt {
        Some(_) => serialize_verified(&verified),
        None => Err(Failure::not_proven(format_args!(
            "this is a proof of a {}, not a receipt proof",
            verified.kind
        ))),
    }
}

fn serialize_verified(verified: &Verified) -> Result<String, Failure> {
    let mut result = json!(verified);
    if let Some(ProvenReceipt { claims, .. }) = &verified.receipt {
        result["receipt"]["money"] =
            json!(Money::new(&claims.amount, &claims.currency).to_string());
    }
    to_json(&result)
}

fn check_proof_size<'a>(input: &'a Input, proof: &File) -> Result<&'a [u8], Failure> {
    let bytes = input.bytes(proof)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        let cause = format_args!("larger than the limit of {MAX_FILE_BYTES} bytes");
        return Err(Failure::unreadable_in(proof.name("proof"), cause));
    }
    Ok(bytes)
}

fn verify_with_options(input: &Input, options: &Options) -> Result<Verified, Failure> {
    let proof = check_proof_size(input, &options.proof)?;
    let witness: Option<AnyKey> = input.parse_optional("witnessKey", &options.witness_key)?;
    let issuer: Option<String> = input.parse_optional("issuerKey", &options.issuer_key)?;
    let mut verified = match issuer.as_deref().map(str::trim) {
        Some(did) if did.starts_with(DidX509::PREFIX) => {
            verify(proof, witness.as_ref(), None)?.check_certified_name(did)?
        }
        Some(key) => verify(proof, witness.as_ref(), Some(&parse("issuerKey", key)?))?,
        None => verify(proof, witness.as_ref(), None)?,
    };
    match (&options.quorum, &options.cosigned) {
        (Some(policy), Some(cosigned)) => {
            let policy = TrustPolicy::parse(&input.decode_text("quorum", policy)?);
            let policy = policy.map_err(|cause| Failure::unreadable_in("quorum", cause))?;
            verified = verified.check_quorum(&input.parse("cosigned", cosigned)?, &policy)?;
        }
        (None, None) => {}
        _ => {
            return Err(Failure::invalid(
                "quorum and cosigned",
                "specify both or neither",
            ));
        }
    }
    if let Some(object) = &options.object {
        verified = verified.check_contents(object.name("object"), input.bytes(object)?)?;
    }
    if let Some(opening) = &options.opening {
        let salts = Salts::from_json(&input.decode_text("opening", opening)?);
        let salts = salts.map_err(|cause| Failure::unreadable_in("opening", cause))?;
        verified = verified.check_openings(&salts.openings)?;
    }
    Ok(verified)
}
