//! The auditor's keys, and which of them signed each object.

use std::collections::BTreeMap;

use cedulon_core::{
    format::{Kid, PublicKey, SignatureCheck, Verifier},
    objects::Signed,
};
use foldhash::HashMap;

use super::{
    code::Code,
    findings::Collector,
    records::{Attribution, normalize_party},
    terms::{Pin, Terms},
};

pub(super) struct Pins {
    pub(super) issuers: KeySet,
    pub(super) publishers: KeySet,
    /// By normalized name: the first spelling of each payee, and its keys.
    payees: BTreeMap<String, (String, KeySet)>,
    empty_key_set: KeySet,
}

impl Pins {
    /// Collects the keys in `terms`, and reports each one that is unreadable.
    pub(super) fn from_terms(terms: &Terms, out: &mut Collector) -> Self {
        let mut pin = |set: &mut KeySet, pin: &Pin, role: &str| match *pin {
            Pin::Key(key) => set.insert_key(key),
            Pin::Unreadable(cause) => {
                set.unreadable = true;
                let detail = format!("the {role} cannot be decoded: {cause}");
                (out.failures).add(Code::TrustKeyUnreadable, role.replace(' ', "-"), detail);
            }
        };
        let [mut issuers, mut publishers, mut rail, none] = <[KeySet; 4]>::default();
        let mut payees = BTreeMap::<_, (String, KeySet)>::new();
        for key in &terms.issuer_keys {
            pin(&mut issuers, key, "issuer key");
        }
        for key in terms.rail_keys() {
            pin(&mut rail, key, "rail key");
        }
        for key in &terms.manifest_keys {
            pin(&mut publishers, key, "manifest key");
        }
        for (payee, key) in &terms.payee_keys {
            let entry = payees.entry(normalize_party(payee).into_owned());
            let (_, keys) = entry.or_insert_with(|| (payee.clone(), KeySet::default()));
            pin(keys, key, "payee key");
        }
        Self {
            issuers,
            publishers,
            payees,
            empty_key_set: none,
        }
    }

    pub(super) fn payees(&self) -> impl Iterator<Item = &str> {
        self.payees.values().map(|(payee, _)| payee.as_str())
    }

    pub(super) fn get_payee_keys(&self, payee: &str) -> &KeySet {
        let keys = self.payees.get(&*normalize_party(payee));
        keys.map_or(&self.empty_key_set, |(_, keys)| keys)
    }
}

/// The keys pinned for one role.
#[derive(Default)]
pub(super) struct KeySet {
    keys: Vec<PinnedKey>,
    /// Indexes into `keys`. Two keys may share a kid.
    indexes_by_kid: HashMap<Kid, Vec<usize>>,
    unreadable: bool,
}

struct PinnedKey {
    key: PublicKey,
    pem: String,
}

impl KeySet {
    fn insert_key(&mut self, key: PublicKey) {
        let indexes = self.indexes_by_kid.entry(key.kid()).or_default();
        if indexes.iter().all(|index| self.keys[*index].key != key) {
            indexes.push(self.keys.len());
            let pem = key.to_pem();
            self.keys.push(PinnedKey { key, pem });
        }
    }

    /// Returns the keys that have `kid`, each with its number in [`Attribution::Verified`].
    pub(super) fn find_by_kid(&self, kid: Kid) -> impl Iterator<Item = (u16, PublicKey)> {
        let indexes = self.indexes_by_kid.get(&kid).into_iter().flatten();
        indexes.filter_map(|index| Some((u16::try_from(*index).ok()?, self.keys[*index].key)))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = PublicKey> {
        self.keys.iter().map(|pinned| pinned.key)
    }

    /// Whether the key that is embedded in a verified object's file differs from its signer.
    pub(super) fn has_embedded_key_mismatch(
        &self,
        attribution: Attribution,
        carried: Option<&str>,
    ) -> bool {
        let (Attribution::Verified(number), Some(carried)) = (attribution, carried) else {
            return false;
        };
        let signer = &self.keys[usize::from(number)];
        // Compare the text first: decoding a key costs as much as the rest of a receipt.
        !carried.lines().eq(signer.pem.lines()) && carried.parse() != Ok(signer.key)
    }
}

/// Objects whose signatures are checked together.
#[derive(Default)]
pub(super) struct SignatureBatch {
    attributions: Vec<Attribution>,
    checks: Vec<SignatureCheck>,
    /// For each check, the index of its object and the number of its key.
    check_targets: Vec<(usize, u16)>,
}

impl SignatureBatch {
    /// Queues `signed`, and returns the index of its result in [`Self::verify_all`].
    pub(super) fn add<T>(&mut self, signed: &Signed<T>, pinned: &KeySet) -> usize {
        let index = self.attributions.len();
        let mut fallback = match pinned {
            KeySet {
                unreadable: true, ..
            } => Attribution::UnreadableKey,
            _ if pinned.is_empty() => Attribution::Unpinned,
            _ => Attribution::OtherKey,
        };
        // Two keys may share a kid, so each that has it is tried.
        for (number, key) in pinned.find_by_kid(signed.kid()) {
            fallback = Attribution::BadSignature;
            self.checks.push(signed.signature_check(key));
            self.check_targets.push((index, number));
        }
        self.attributions.push(fallback);
        index
    }

    pub(super) fn verify_all(mut self, verifier: &Verifier) -> Vec<Attribution> {
        let results = verifier.verify_all(&self.checks);
        for ((index, key), _) in self
            .check_targets
            .into_iter()
            .zip(results)
            .filter(|(_, is_valid)| *is_valid)
        {
            self.attributions[index] = Attribution::Verified(key);
        }
        self.attributions
    }
}
