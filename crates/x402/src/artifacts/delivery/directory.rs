use std::collections::BTreeSet;

use cedulon_core::format::{Hash, SignError};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{DeliveryAlgorithm, DeliveryKey, ListedKey, key::base64_text};
use crate::artifacts::{
    origin::is_origin,
    schema,
    schema::{Malformed, require},
};

const SPEC: &str = "x402-receipt-key-directory/1";

/// The content of one epoch of an issuer's key directory. Times are POSIX seconds.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Epoch {
    /// The origin that owns the directory.
    pub issuer: String,
    /// The epoch number, which starts at 1 and increments with each change.
    pub epoch: u64,
    /// The previous epoch's root; zeros in epoch 1.
    pub prev_root: Hash,
    /// The time at which the epoch took effect.
    pub published_at: u64,
    /// Every receipt key that the issuer has ever listed.
    pub keys: Vec<ListedKey>,
}

/// A key that signs only key directories.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct GovernanceKey {
    /// The signature algorithm.
    pub alg: DeliveryAlgorithm,
    /// The raw key.
    #[serde(with = "base64_text")]
    pub public_key: Vec<u8>,
}

/// An epoch with a verified root and governance signatures. Serializes as the published document.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Directory(Document);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Document {
    spec: String,
    #[serde(flatten)]
    epoch: Epoch,
    governance_keys: Vec<GovernanceKey>,
    root: Hash,
    signatures: Vec<RootSignature>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct RootSignature {
    alg: DeliveryAlgorithm,
    #[serde(with = "base64_text")]
    signature: Vec<u8>,
}

const ROOT_MEMBERS: [&str; 7] = [
    "spec",
    "issuer",
    "epoch",
    "prevRoot",
    "publishedAt",
    "governanceKeys",
    "keys",
];

impl Epoch {
    /// Returns the directory signed with `governance`, which contains one key of each algorithm.
    ///
    /// # Errors
    ///
    /// Returns an error if signing fails or the result is not a valid directory.
    pub fn sign(self, governance: &[DeliveryKey]) -> Result<Directory, SignError> {
        let public_keys = governance.iter().map(|key| GovernanceKey {
            alg: key.algorithm(),
            public_key: key.public_key(),
        });
        let mut document = Document {
            spec: SPEC.into(),
            epoch: self,
            governance_keys: public_keys.collect(),
            root: Hash::default(),
            signatures: Vec::new(),
        };
        document.root = document.sort_and_hash();
        for key in governance {
            let (alg, signature) = (
                key.algorithm(),
                key.sign(document.signing_input().as_bytes())?,
            );
            document.signatures.push(RootSignature { alg, signature });
        }
        Directory::from_json(&schema::to_json(&document)).map_err(SignError::new)
    }
}

impl Directory {
    /// Parses and verifies a single epoch. Does not check whether its governance keys are trusted.
    ///
    /// # Errors
    ///
    /// Returns [`Malformed`] if a member, the root or a governance signature is invalid.
    pub fn from_json(json: &Value) -> Result<Self, Malformed> {
        require(
            json["spec"] == SPEC,
            "`spec` is not x402-receipt-key-directory/1",
        )?;
        let has_all_members =
            json.as_object().map(|members| members.len()) == Some(ROOT_MEMBERS.len() + 2);
        require(
            has_all_members,
            "the directory does not have exactly the nine specified members",
        )?;
        let mut document: Document = schema::deserialize_exact(json)?;
        let root = document.sort_and_hash();
        require(
            root == document.root,
            "`root` does not match the recomputed hash",
        )?;
        document.check_keys()?;

        let (
            Epoch {
                issuer,
                epoch,
                prev_root,
                ..
            },
            message,
        ) = (&document.epoch, document.signing_input());
        require(is_origin(issuer), "`issuer` is not an origin")?;
        let is_valid_prev_root = *epoch > 0 && (*epoch == 1) == (*prev_root == Hash::default());
        require(
            is_valid_prev_root,
            "`epoch` must be positive, and `prevRoot` must be zero only in epoch 1",
        )?;
        let is_signed_by = |key: &GovernanceKey| {
            let entry = document
                .signatures
                .iter()
                .find(|entry| entry.alg == key.alg);
            entry.is_some_and(|entry| {
                key.alg
                    .verifies(&key.public_key, message.as_bytes(), &entry.signature)
            })
        };
        let is_signed = document.signatures.len() == document.governance_keys.len()
            && document.governance_keys.iter().all(is_signed_by);
        require(is_signed, "a governance signature does not verify")?;
        Ok(Self(document))
    }

    /// Returns the epoch's content.
    pub fn epoch(&self) -> &Epoch {
        &self.0.epoch
    }

    /// Returns the root hash, which receipts reference as `keyDirectoryDigest`.
    pub fn root(&self) -> Hash {
        self.0.root
    }

    /// Returns the keys that signed the directory.
    pub fn governance_keys(&self) -> &[GovernanceKey] {
        &self.0.governance_keys
    }

    pub(crate) fn find_key(&self, kid: &str) -> Option<&ListedKey> {
        self.epoch().keys.iter().find(|key| key.kid == kid)
    }

    /// Checks that this epoch is a valid direct successor of `previous`.
    pub(super) fn check_successor_of(&self, previous: &Self) -> Result<(), Malformed> {
        require(
            self.epoch().prev_root == previous.root(),
            "`prevRoot` differs from the previous epoch's root",
        )?;
        let in_order = self.epoch().published_at >= previous.epoch().published_at;
        require(
            in_order,
            "`publishedAt` precedes that of the previous epoch",
        )?;
        let same_governance = self.governance_keys() == previous.governance_keys();
        require(same_governance, "the governance keys differ")?;
        let is_retained = |old: &ListedKey| {
            self.find_key(&old.kid).is_some_and(|new| {
                (new.alg, &new.public_key, &new.r#use) == (old.alg, &old.public_key, &old.r#use)
                    && new.status >= old.status
            })
        };
        let append_only = previous.epoch().keys.iter().all(is_retained);
        require(append_only, "the epoch drops, changes or revives a key")
    }
}

impl Document {
    fn sort_and_hash(&mut self) -> Hash {
        self.governance_keys.sort();
        self.epoch
            .keys
            .sort_by(|left, right| left.kid.cmp(&right.kid));
        Hash::of(&schema::to_canonical_bytes(&schema::select_members(
            &schema::to_json(self),
            &ROOT_MEMBERS,
        )))
    }

    fn signing_input(&self) -> String {
        format!("{SPEC}\n{}", self.root)
    }

    fn check_keys(&self) -> Result<(), Malformed> {
        let (governance, keys) = (&self.governance_keys, &self.epoch.keys);
        DeliveryAlgorithm::check_set(governance.iter().map(|key| key.alg))
            .map_err(|rule| rule.with_context("`governanceKeys`"))?;
        require(
            (1..=256).contains(&keys.len()),
            "`keys` must list 1 to 256 keys",
        )?;
        let kids: BTreeSet<_> = keys.iter().map(|key| &key.kid).collect();
        let is_kid_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        let has_valid_kids = kids
            .iter()
            .all(|kid| (1..=64).contains(&kid.len()) && kid.bytes().all(is_kid_byte));
        require(
            has_valid_kids && kids.len() == keys.len(),
            "a `kid` is duplicated or malformed",
        )?;
        let has_valid_keys = governance
            .iter()
            .all(|key| key.alg.is_valid_key(&key.public_key))
            && keys.iter().all(|key| key.alg.is_valid_key(&key.public_key));
        require(has_valid_keys, "a key is invalid for its algorithm")?;
        let is_governance_key = |key: &ListedKey| {
            governance
                .iter()
                .any(|governance_key| governance_key.public_key == key.public_key)
        };
        require(
            !keys.iter().any(is_governance_key),
            "a governance key is also a receipt key",
        )
    }
}
