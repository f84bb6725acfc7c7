//! The rail extract: a rail's signed list of the settlements of one account in one window.

mod body;
mod error;
mod signature;

use std::{
    collections::BTreeMap,
    io::{self, Read, Write},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use body::Body;
pub use body::ExtractScope;
use cedulon_core::{
    format::{Lookahead, PublicKey, Signer, json::Stream},
    objects::is_amount,
};
pub use error::ExtractError;
use serde::Serialize;
use serde_json::{Value, json};
use signature::SignatureStream;

use crate::{
    bounded::BoundedReader,
    settlement::{MAX_ROW_BYTES, Settlement},
};

/// The most that a rail's clock may differ from the issuer's: 5 minutes.
pub const MAX_CLOCK_SKEW_MS: u64 = 5 * 60 * 1000;
const MAX_EXTRACT_BYTES: u64 = 4 << 30;

/// The body of an extract, before it is signed. A rail may use a row type with more members.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Extract<Row = Settlement> {
    /// The account, the rail and the window.
    #[serde(flatten)]
    pub scope: ExtractScope,
    /// Every settlement in that scope.
    pub settlements: Vec<Row>,
}

/// An extract as the exact bytes that its signature covers. Its rows are read from those bytes.
///
/// Reading does not verify: call [`Self::verifies`] with a key that you trust. With the `os`
/// feature, the rows of a large extract are stored in a temporary file.
#[derive(Debug)]
pub struct SignedExtract {
    body: Body,
    signature: Vec<u8>,
    embedded_key: Option<PublicKey>,
    is_hybrid: bool,
}

impl SignedExtract {
    /// Returns the signed extract for `body`: an [`Extract`], or anything that serializes as one
    /// with more members.
    ///
    /// # Errors
    ///
    /// Fails if `body` has the wrong shape, an amount is malformed, a row is outside the window, or
    /// `signer` fails.
    pub fn sign(body: impl Serialize, signer: &dyn Signer) -> Result<Self, ExtractError> {
        let extract = Self::sign_unvalidated(body, signer)?;
        let window = extract.scope().window_start_ms..extract.scope().window_end_ms;
        for row in extract.settlements() {
            let Settlement {
                reference,
                amount,
                timestamp_ms,
                ..
            } = row?;
            if !is_amount(&amount) {
                return Err(ExtractError::Amount { reference, amount });
            } else if !window.contains(&timestamp_ms) {
                return Err(ExtractError::OutsideWindow {
                    reference,
                    timestamp_ms,
                });
            }
        }
        Ok(extract)
    }

    /// Returns the signed extract for a rail's own rows. The window must have ended by `now_ms`, or
    /// the extract would attest to future payments.
    ///
    /// # Errors
    ///
    /// Fails if the window is empty or has not ended, if the clock skew exceeds 5 minutes, or as
    /// [`Self::sign`] does.
    pub fn sign_completed_window(
        body: &Extract<impl Serialize>,
        now_ms: u64,
        signer: &dyn Signer,
    ) -> Result<Self, ExtractError> {
        let (start_ms, end_ms) = (body.scope.window_start_ms, body.scope.window_end_ms);
        match body.scope.clock_skew_ms {
            _ if end_ms <= start_ms => Err(ExtractError::EmptyWindow),
            _ if end_ms > now_ms => Err(ExtractError::NotEnded(end_ms)),
            Some(skew) if skew > MAX_CLOCK_SKEW_MS => Err(ExtractError::ClockSkewTooLarge),
            _ => Self::sign(body, signer),
        }
    }

    /// Returns the signed extract for `body` without validating its amounts and times, for tests of
    /// a verifier.
    ///
    /// # Errors
    ///
    /// Fails if `body` has the wrong shape, or `signer` fails.
    pub fn sign_unvalidated(
        body: impl Serialize,
        signer: &dyn Signer,
    ) -> Result<Self, ExtractError> {
        let mut body = Body::from_serializable(body)?;
        Ok(Self {
            signature: body.sign(|bytes| signer.sign_verified(bytes))??.to_vec(),
            embedded_key: Some(signer.public_key()),
            is_hybrid: false,
            body,
        })
    }

    /// Returns the extract in `file`, which contains `{"body", "signature", "publicKeyPem"}`. A
    /// missing signature verifies under no key.
    ///
    /// # Errors
    ///
    /// Fails if `file` cannot be read, is larger than 4 GiB, or is not a well-formed extract.
    pub fn read(file: impl Read + Send) -> Result<Self, ExtractError> {
        let mut stream = Stream::new(Lookahead::with_bom_detection(BoundedReader::new(
            file,
            MAX_EXTRACT_BYTES,
        )));
        if stream.peek()? != Some(b'{') {
            return Err(ExtractError::NoBody);
        }
        let (mut body, mut signature, mut key) = (None, Value::Null, Value::Null);
        let mut is_hybrid = false;
        stream.for_each_member(|stream, name| {
            is_hybrid |= name == "pqCoseHex";
            match name {
                "body" => body = Some(Body::read(stream)?),
                "settlements" if body.is_none() => return Err(ExtractError::NoBody),
                "signature" => signature = stream.read_value(MAX_ROW_BYTES)?.parse()?,
                "publicKeyPem" => key = stream.read_value(MAX_ROW_BYTES)?.parse()?,
                _ => _ = stream.read_value(MAX_ROW_BYTES)?.parse()?,
            }
            Ok(())
        })?;
        stream.expect_end()?;
        let signature = signature.as_str().map(|text| STANDARD.decode(text));
        Ok(Self {
            body: body.ok_or(ExtractError::NoBody)?,
            signature: signature.and_then(Result::ok).unwrap_or_default(),
            embedded_key: key.as_str().and_then(|pem| pem.parse().ok()),
            is_hybrid,
        })
    }

    /// Returns the extract in the file at `path`.
    ///
    /// # Errors
    ///
    /// Fails if the file cannot be opened, or as [`Self::read`] does.
    #[cfg(feature = "os")]
    pub fn open(path: &std::path::Path) -> Result<Self, ExtractError> {
        Self::read(super::bounded::open(path, MAX_EXTRACT_BYTES)?)
    }

    /// Writes to `out` the JSON that [`Self::read`] reads.
    ///
    /// # Errors
    ///
    /// Fails if `out` cannot be written, or the temporary file cannot be read.
    pub fn write_json(&self, mut out: impl Write) -> io::Result<()> {
        let signature = json!(STANDARD.encode(&self.signature));
        let key = json!(self.embedded_key.map(|key| key.to_pem()));
        out.write_all(b"{\"body\":")?;
        self.body.write_canonical(&mut out)?;
        writeln!(out, ",\"signature\":{signature},\"publicKeyPem\":{key}}}")
    }

    /// Returns the JSON of an extract that was signed here. Use [`Self::write_json`] for one that
    /// was read: if its temporary file fails, this method returns no bytes.
    pub fn to_json(&self) -> Vec<u8> {
        let mut file = Vec::new();
        self.write_json(&mut file).map_or(Vec::new(), |()| file)
    }

    /// Writes the JSON to a new file at `path`, which only its owner can read.
    ///
    /// # Errors
    ///
    /// Fails if `path` exists or cannot be written.
    #[cfg(feature = "os")]
    pub fn save(&self, path: &std::path::Path) -> Result<(), cedulon_storage::disk::DiskError> {
        use cedulon_storage::disk;
        let mut file = disk::create_temp_file(path, disk::Access::Private)?;
        self.write_json(&mut file)
            .map_err(disk::with_path_context(path))?;
        disk::persist_temp_file(file, path)
    }

    /// Whether the Ed25519 `key` signed the extract. The key that is embedded in the file is
    /// ignored.
    pub fn verifies(&self, key: &PublicKey) -> bool {
        self.try_verify(key).unwrap_or(false)
    }

    /// Like [`Self::verifies`], but distinguishes an I/O error on the temporary file from an
    /// invalid signature.
    pub fn try_verify(&self, key: &PublicKey) -> io::Result<bool> {
        let Some(mut stream) = SignatureStream::new(key, &self.signature) else {
            return Ok(false);
        };
        self.body.write_canonical(&mut stream)?;
        Ok(stream.verify())
    }

    /// Returns the key that is embedded in the file, which is untrusted.
    pub fn embedded_key(&self) -> Option<PublicKey> {
        self.embedded_key
    }

    /// Returns the account, the rail and the window.
    pub fn scope(&self) -> &ExtractScope {
        &self.body.scope
    }

    /// Returns whether the file also has an ML-DSA signature, which is not checked.
    pub fn is_hybrid(&self) -> bool {
        self.is_hybrid
    }

    /// Returns the decimals that the body states for its tokens, under `decimals`.
    pub fn decimals(&self) -> &BTreeMap<String, u8> {
        &self.body.decimals
    }

    /// Returns the rows, in the rail's order.
    pub fn settlements(&self) -> impl ExactSizeIterator<Item = io::Result<Settlement>> {
        // Each row's shape was checked when it was read.
        let parse = |row: Vec<u8>| serde_json::from_slice(&row).unwrap_or_default();
        self.rows().map(move |row| row.map(parse))
    }

    /// Returns the JSON of each row, with any members that the rail added.
    pub fn rows(&self) -> impl ExactSizeIterator<Item = io::Result<Vec<u8>>> {
        self.body.rows()
    }
}

#[cfg(test)]
mod tests {
    use cedulon_core::format::{SecretKey, json};

    use super::*;

    fn create_body() -> Value {
        let row =
            json!({"ref": "r", "amount": "1", "currency": "USD", "timestampMs": 5, "memo": 0.5});
        json!({
            "accountId": "a", "railId": "r", "windowStartMs": 0, "windowEndMs": 9,
            "settlements": [row, row], "zone": {"b": 1, "a": "é"}, "block": null,
        })
    }

    #[test]
    fn signature_covers_the_complete_canonical_body() {
        let key = SecretKey::from_seed([1; 32]);
        let signed = SignedExtract::sign(create_body(), &key).unwrap();
        assert!(
            (key.public_key())
                .is_valid_signature(&json::encode_canonical(&create_body()), &signed.signature)
        );
        let pretty = format!("{:#}", json::parse(signed.to_json()).unwrap());
        let read = |text: &str| SignedExtract::read(text.as_bytes()).unwrap();
        assert!(read(&pretty).verifies(&key.public_key()));
        assert!(!read(&pretty.replace("0.5", "0.6")).verifies(&key.public_key()));
        let rows: Vec<_> = read(&pretty)
            .settlements()
            .map(|row| row.unwrap().reference)
            .collect();
        assert_eq!(rows, ["r", "r"]);
    }

    #[test]
    fn sign_rejects_a_malformed_body() {
        for (from, to, cause) in [
            ("\"ref\"", "\"reference\"", "renamed-settlement-ref"),
            ("\"railId\"", "\"rail\"", "missing-extract-railId"),
            (":9", ":0", "malformed-extract-window"),
            (":9", ":9007199254740992", "malformed-extract-windowEndMs"),
            (":9", ":5", "outside the window"),
            ("\"1\"", "1", "not minor units"),
        ] {
            let body = json::parse(create_body().to_string().replace(from, to)).unwrap();
            let error = SignedExtract::sign(&body, &SecretKey::from_seed([1; 32])).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}
