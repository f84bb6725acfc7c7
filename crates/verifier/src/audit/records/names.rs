//! Interned strings that recur in many records.

use std::{borrow::Cow, sync::Arc};

use foldhash::HashMap;

use super::encoding::record;

/// An interned currency, party, policy hash or file name.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::audit) struct Name(u32);

record!(Name { 0 });

#[derive(Default)]
pub(in crate::audit) struct Names {
    texts: Vec<Arc<str>>,
    names_by_text: HashMap<Arc<str>, Name>,
}

impl Names {
    pub(in crate::audit) fn intern(&mut self, text: &str) -> Name {
        if let Some(name) = self.names_by_text.get(text) {
            return *name;
        }
        let name = Name(self.texts.len() as u32);
        let text = Arc::<str>::from(text);
        self.texts.push(Arc::clone(&text));
        self.names_by_text.insert(text, name);
        name
    }

    pub(in crate::audit) fn get(&self, name: Name) -> &str {
        self.texts.get(name.0 as usize).map_or("", |text| text)
    }
}

/// Whether two names of an account or a payee are the same. In an EVM address, case is only a
/// checksum.
pub(in crate::audit) fn is_same_party(name: &str, other: &str) -> bool {
    name == other || name.eq_ignore_ascii_case(other) && is_evm_address(name)
}

/// Returns a canonical form of `name`, which is equal for all spellings of the same party.
pub fn normalize_party(name: &str) -> Cow<'_, str> {
    match is_evm_address(name) {
        true => name.to_ascii_lowercase().into(),
        false => name.into(),
    }
}

fn is_evm_address(name: &str) -> bool {
    let digits = name
        .rsplit(':')
        .next()
        .and_then(|last| last.strip_prefix("0x"));
    digits.is_some_and(|hex| hex.len() == 40 && const_hex::check_raw(hex))
}
