//! Keys, and single receipts and checkpoints.

use std::sync::{LazyLock, Mutex, PoisonError};

use cedulon_books::Reader;
use cedulon_core::{
    format::{Hash, PublicKey, SecretKey, Signer, Verifier},
    objects::{Checkpoint, Claims, Object, Signed, SpendReceipt},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};

use crate::{
    Failure, Input,
    input::{File, Text, parse, redact_parse_error},
    to_json,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SeedOptions {
    seed: File,
}

/// Derives a key from a seed that the host supplies, because WebAssembly has no random source.
pub(crate) fn new_key(input: &Input) -> Result<String, Failure> {
    let seed = input
        .bytes(&input.parse_options::<SeedOptions>()?.seed)?
        .try_into();
    let key = SecretKey::from_seed(seed.map_err(|cause| Failure::invalid("seed", cause))?);
    to_json(&*key.to_pem())
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct KeyOptions {
    key: Text,
}

pub(crate) fn derive_public_key(input: &Input) -> Result<String, Failure> {
    to_json(
        &input
            .parse_secret_key(&input.parse_options::<KeyOptions>()?.key)?
            .public_key(),
    )
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SignOptions {
    claims: Map<String, Value>,
    key: Text,
}

pub(crate) fn sign_receipt(input: &Input) -> Result<String, Failure> {
    sign_claims::<SpendReceipt>(input)
}

pub(crate) fn sign_checkpoint(input: &Input) -> Result<String, Failure> {
    sign_claims::<Checkpoint>(input)
}

fn sign_claims<T: Claims + Serialize + DeserializeOwned>(input: &Input) -> Result<String, Failure> {
    let SignOptions {
        claims: raw_claims,
        key,
    } = input.parse_options()?;
    let claims: T = serde_path_to_error::deserialize(&raw_claims).map_err(redact_parse_error)?;
    // Reject unknown claims: a misspelt link would otherwise be signed as null and start a second
    // chain.
    let parsed_claims = json!(claims);
    if let Some(unknown) = raw_claims
        .keys()
        .find(|name| parsed_claims.get(name).is_none())
    {
        return Err(Failure::invalid(unknown, "unknown claim"));
    }
    let signed = Signed::sign(claims, &input.parse_secret_key(&key)?);
    let signed = signed.map_err(|cause| Failure::invalid("claims", cause))?;
    to_json(&json!({"hash": signed.hash(), "bytes": const_hex::encode(signed.bytes())}))
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct ReceiptOptions {
    receipt: Text,
    issuer_key: Text,
}

#[derive(Serialize)]
struct VerifiedReceipt<'a> {
    hash: Hash,
    claims: &'a SpendReceipt,
}

pub(crate) fn verify_receipt(input: &Input) -> Result<String, Failure> {
    /// Static, so that the precomputed table of a frequently used issuer key is reused across
    /// calls.
    static VERIFIER: LazyLock<Verifier> = LazyLock::new(Verifier::default);

    let options: ReceiptOptions = input.parse_options()?;
    let issuer = parse_key_cached(&input.decode_text("issuerKey", &options.issuer_key)?)?;
    let Object::Receipt(receipt) =
        decode_single_object("receipt", input.contents(&options.receipt)?)?
    else {
        return Err(Failure::unreadable_in("receipt", "not a Spend Receipt"));
    };
    if receipt.kid() != issuer.kid()
        || VERIFIER.verify_all(&[receipt.signature_check(issuer)]) != [true]
    {
        // The unbatched check returns the same result, with the cause.
        receipt.verify(&issuer).map_err(Failure::not_proven)?;
    }
    (receipt.claims().validate()).map_err(Failure::not_proven)?;
    to_json(&VerifiedReceipt {
        hash: receipt.hash(),
        claims: receipt.claims(),
    })
}

/// Parses a public key, caching the most recent one. Parsing decompresses the point, which costs a
/// third of a table-based verification.
fn parse_key_cached(text: &str) -> Result<PublicKey, Failure> {
    static LAST: Mutex<Option<(String, PublicKey)>> = Mutex::new(None);
    let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
    match &*last {
        Some((cached_text, key)) if cached_text == text => Ok(*key),
        _ => Ok(last.insert((text.into(), parse("issuerKey", text)?)).1),
    }
}

/// Decodes the single object in a COSE, hex or presented JSON file.
pub(crate) fn decode_single_object(name: &str, bytes: &[u8]) -> Result<Object, Failure> {
    if let Ok(object) = Object::decode(bytes) {
        return Ok(object);
    }
    let entries = Reader::new(name, bytes).and_then(|reader| reader.take(2).collect());
    let entries: Vec<_> = entries.map_err(Failure::unreadable)?;
    let [entry] = &entries[..] else {
        return Err(Failure::unreadable_in(name, "expected exactly one object"));
    };
    let presented = entry.decode();
    Ok((presented.map_err(|cause| Failure::unreadable_in(name, cause))?).object)
}
