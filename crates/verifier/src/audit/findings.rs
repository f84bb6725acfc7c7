//! Findings, stored compactly enough that each of a million rows can have one.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt, io,
    sync::Arc,
};

use cedulon_core::{format::Hash, scitt::Fork};
use serde::{Serialize, Serializer};

use super::{
    code::Code,
    records::{Description, Records},
    report::Report,
};

/// One condition that an audit detected.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The condition.
    pub code: Code,
    /// The subject: a ref, `epoch-N`, a hash, a location in a file, or a word such as `extract`.
    pub id: String,
    /// A human-readable description. It may quote the audited files, so escape it as untrusted
    /// input.
    pub detail: String,
    /// The money at issue, in minor units: a difference if two amounts disagree, else the payment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub amount: Option<String>,
    /// The currency of [`Self::amount`].
    #[serde(skip_serializing_if = "Option::is_none")]
    pub currency: Option<String>,
    /// The recommended action.
    pub advice: &'static str,
}

/// Findings of one severity, by code.
#[derive(Clone)]
pub struct Findings {
    list: FindingList,
    records: Arc<Records>,
    is_for_plan: bool,
}

impl Report {
    /// Makes the advice name a plan's settings and periods instead of flags.
    pub fn use_plan_advice(&mut self) {
        for list in [&mut self.findings, &mut self.warnings, &mut self.notes] {
            list.is_for_plan = true;
        }
    }
}

impl Findings {
    /// Returns the number of findings.
    pub fn len(&self) -> usize {
        self.list.entries.values().map(Vec::len).sum()
    }

    /// Whether there are no findings.
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    /// Returns the codes that occur.
    pub fn codes(&self) -> impl Iterator<Item = Code> {
        self.list.entries.keys().copied()
    }

    /// Returns the recommended action for findings with `code`.
    pub fn advice(&self, code: Code) -> &'static str {
        match self.list.advice.get(&code) {
            Some(advice) => advice,
            None if self.is_for_plan => code.plan_advice(),
            None => code.advice(),
        }
    }

    /// Returns the findings with `code`. If a finding's records cannot be read, its detail is the
    /// I/O error; the verdict is still valid.
    pub fn with_code(&self, code: Code) -> impl ExactSizeIterator<Item = Finding> {
        self.read_descriptions(code).map(move |description| {
            let Description { id, detail, money } = description.unwrap_or_else(|error| {
                let detail = format!("failed to read the finding's records: {error}");
                Description::new("unknown", detail)
            });
            let (amount, currency) = money.unzip();
            Finding {
                code,
                id,
                detail,
                amount,
                currency,
                advice: self.advice(code),
            }
        })
    }

    pub(super) fn read_descriptions(
        &self,
        code: Code,
    ) -> impl ExactSizeIterator<Item = io::Result<Description>> {
        let entries = self.list.entries.get(&code).map_or(&[][..], Vec::as_slice);
        entries.iter().map(|entry| match entry {
            Entry::Described(description) => Ok((**description).clone()),
            Entry::Lazy(describe, first_argument, second_argument) => describe(
                &self.records,
                *first_argument as usize,
                *second_argument as usize,
            ),
        })
    }

    /// Returns all findings, ordered by code.
    pub fn iter(&self) -> impl Iterator<Item = Finding> {
        self.codes().flat_map(|code| self.with_code(code))
    }
}

impl fmt::Debug for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

impl Serialize for Findings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

/// Describes a finding from two numbers, which are usually indexes into the records.
pub(super) type DescribeFn = fn(&Records, usize, usize) -> io::Result<Description>;

#[derive(Clone)]
enum Entry {
    Described(Box<Description>),
    Lazy(DescribeFn, u32, u32),
}

#[derive(Clone, Default)]
pub(super) struct FindingList {
    entries: BTreeMap<Code, Vec<Entry>>,
    /// Overrides of each code's default advice.
    pub(super) advice: BTreeMap<Code, &'static str>,
    /// The entries that [`Self::merge`] has added.
    merged: BTreeSet<(Code, EntryIdentity)>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum EntryIdentity {
    Described { id: String, detail: String },
    Lazy(u32, u32),
}

impl FindingList {
    pub(super) fn add(&mut self, code: Code, id: impl fmt::Display, detail: impl Into<String>) {
        self.push(code, Description::new(id, detail));
    }

    pub(super) fn push(&mut self, code: Code, description: Description) {
        let entry = Entry::Described(Box::new(description));
        self.entries.entry(code).or_default().push(entry);
    }

    /// Adds a finding that occupies 16 bytes until it is read, when `describe` formats its text.
    pub(super) fn add_lazy(
        &mut self,
        code: Code,
        first_argument: usize,
        second_argument: usize,
        describe: DescribeFn,
    ) {
        let entry = Entry::Lazy(describe, first_argument as u32, second_argument as u32);
        self.entries.entry(code).or_default().push(entry);
    }

    /// Moves the findings whose code satisfies `is_selected` to `other`.
    pub(super) fn move_to(&mut self, other: &mut Self, is_selected: impl Fn(Code) -> bool) {
        for (code, entries) in self.entries.extract_if(.., |code, _| is_selected(*code)) {
            other.entries.entry(code).or_default().extend(entries);
        }
    }

    /// Adds the entries of `other` that no previous call has added.
    fn merge(&mut self, other: Self) {
        let identify_entry = |entry: &Entry| match entry {
            Entry::Described(text) => EntryIdentity::Described {
                id: text.id.clone(),
                detail: text.detail.clone(),
            },
            Entry::Lazy(_, first_argument, second_argument) => {
                EntryIdentity::Lazy(*first_argument, *second_argument)
            }
        };
        self.advice.extend(other.advice);
        for (code, mut entries) in other.entries {
            entries.retain(|entry| !self.merged.contains(&(code, identify_entry(entry))));
            self.merged
                .extend(entries.iter().map(|entry| (code, identify_entry(entry))));
            self.entries.entry(code).or_default().extend(entries);
        }
    }

    pub(super) fn contains(&self, code: Code) -> bool {
        self.entries.contains_key(&code)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn finish(self, records: &Arc<Records>) -> Findings {
        Findings {
            list: self,
            records: Arc::clone(records),
            is_for_plan: false,
        }
    }
}

/// Accumulates the findings of an audit's steps.
#[derive(Default)]
pub(super) struct Collector {
    pub(super) failures: FindingList,
    pub(super) warnings: FindingList,
    pub(super) notes: FindingList,
    pub(super) forks: Vec<Fork>,
}

impl Collector {
    /// Adds the findings and forks of `other` that are not already present.
    pub(super) fn merge(&mut self, other: Self) {
        self.failures.merge(other.failures);
        self.warnings.merge(other.warnings);
        self.notes.merge(other.notes);
        if other.forks.is_empty() {
            return;
        }
        let known_hashes: BTreeSet<_> = self
            .forks
            .iter()
            .map(|fork| Hash::of(fork.bytes()))
            .collect();
        let is_new = |fork: &Fork| !known_hashes.contains(&Hash::of(fork.bytes()));
        self.forks.extend(other.forks.into_iter().filter(is_new));
    }

    /// Whether there is a warning, or a failure that makes the evidence unreliable.
    pub(super) fn has_conditions(&self) -> bool {
        let mut failure_codes = self.failures.entries.keys();
        !self.warnings.is_empty() || failure_codes.any(|code| code.is_evidence_error())
    }
}

/// Returns the id of a finding about `epoch`.
pub fn format_epoch_id(epoch: u64) -> String {
    format!("epoch-{epoch}")
}
