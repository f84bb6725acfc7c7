//! Enrolments that successor keys inherit, as version 3 of the policy allows.

use foldhash::HashMap;

use super::{Issuer, Policy};
use crate::format::PublicKey;

/// The first version of the policy in which an enrolment passes to the key's successor.
pub const INHERITANCE_VERSION: u32 = 3;

/// Maps each key that inherits an enrolment of one [`Policy`] to its nearest enrolled predecessor.
/// A key that the policy enrols itself inherits nothing.
#[derive(Debug, Clone, Default)]
pub struct InheritedEnrolments(HashMap<PublicKey, Issuer>);

impl InheritedEnrolments {
    /// Returns the name under which `policy` enrols `issuer`: its own, or a predecessor's.
    pub fn find_enrolled_name<'a>(
        &'a self,
        policy: &'a Policy,
        issuer: &Issuer,
    ) -> Option<&'a Issuer> {
        match policy.enrolled.get_key_value(issuer) {
            Some((name, _)) => Some(name),
            None => self.0.get(issuer.key()?),
        }
    }

    /// Passes the enrolment of `predecessor`, if any, to `successor`. Returns whether it did.
    pub fn add_succession(
        &mut self,
        policy: &Policy,
        predecessor: PublicKey,
        successor: PublicKey,
    ) -> bool {
        let find_name = |key: PublicKey| self.find_enrolled_name(policy, &key.into());
        let (Some(name), None) = (find_name(predecessor).cloned(), find_name(successor)) else {
            return false;
        };
        self.0.insert(successor, name);
        true
    }

    /// Adds every succession from a key that has an enrolment, one generation at a time.
    /// `find_successions` returns the (predecessor, successor) pairs of the keys that it is given.
    pub fn follow_successions<E>(
        &mut self,
        policy: &Policy,
        mut find_successions: impl FnMut(&[PublicKey]) -> Result<Vec<(PublicKey, PublicKey)>, E>,
    ) -> Result<(), E> {
        let enrolled_keys = policy.enrolled.keys().filter_map(Issuer::key);
        let mut keys = Vec::from_iter(enrolled_keys.chain(self.0.keys()).copied());
        while !keys.is_empty() {
            let mut successions = find_successions(&keys)?;
            successions.retain(|&(predecessor, successor)| {
                self.add_succession(policy, predecessor, successor)
            });
            keys = Vec::from_iter(successions.into_iter().map(|(_, successor)| successor));
        }
        Ok(())
    }
}
