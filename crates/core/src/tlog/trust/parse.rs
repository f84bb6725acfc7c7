//! The trust policy parser, which accepts verifier keys and Sigsum's hex keys.

use std::collections::{HashMap, HashSet};

use super::{ListedCosigner, Rule, TrustPolicy, compute_identity_masks};
use crate::tlog::{KeyRole, NoteError, NoteKey};

/// The maximum number of cosigners. All their cosignatures fit in one note.
const MAX_COSIGNERS: usize = 64;

/// An error from parsing a trust policy.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct TrustPolicyError {
    /// The 1-based line number.
    pub line: usize,
    /// The error on that line.
    #[source]
    cause: ParseErrorKind,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
enum ParseErrorKind {
    #[error(transparent)]
    Key(#[from] NoteError),
    #[error("{0}")]
    Syntax(&'static str),
    #[error("a policy has at most {MAX_COSIGNERS} witnesses")]
    TooManyCosigners,
    #[error("{0} is already a member of a group")]
    DuplicateMember(String),
    #[error("the name {0} is reserved or already defined")]
    DuplicateName(String),
    #[error("no previous line defines {0}")]
    Undefined(String),
}

impl TrustPolicy {
    /// Parses a policy file.
    ///
    /// # Errors
    ///
    /// Fails at the first invalid line, or if there is no `quorum` line.
    pub fn parse(text: &str) -> Result<Self, TrustPolicyError> {
        let (mut parser, mut line) = (Parser::default(), 1);
        for (content, number) in text.lines().zip(1..) {
            line = number;
            if content.contains('\r') {
                let cause = ParseErrorKind::Syntax("lines must end in LF or CRLF, not in CR alone");
                return Err(TrustPolicyError { line, cause });
            }
            let words: Vec<_> = content.split_ascii_whitespace().collect();
            (parser.parse_line(&words)).map_err(|cause| TrustPolicyError { line, cause })?;
        }
        match parser.has_quorum {
            true => Ok(Self {
                identity_masks: compute_identity_masks(&parser.policy.cosigners),
                ..parser.policy
            }),
            false => Err(TrustPolicyError {
                line,
                cause: ParseErrorKind::Syntax(
                    "the file ends without `quorum NAME` or `quorum none`",
                ),
            }),
        }
    }
}

#[derive(Default)]
struct Parser<'a> {
    policy: TrustPolicy,
    rule_named: HashMap<&'a str, usize>,
    grouped: HashSet<usize>,
    keys: HashSet<(u8, Vec<u8>)>,
    has_quorum: bool,
}

impl<'a> Parser<'a> {
    fn parse_line(&mut self, words: &[&'a str]) -> Result<(), ParseErrorKind> {
        match *words {
            [] => {}
            [first, ..] if first.starts_with('#') => {}
            ["log", key] | ["log", key, _] => {
                let key = self.parse_unique_key(key, KeyRole::Log)?;
                self.policy.logs.push(key);
            }
            ["witness", name, key] | ["witness", name, key, _] => {
                let index = self.policy.cosigners.len();
                if index == MAX_COSIGNERS {
                    return Err(ParseErrorKind::TooManyCosigners);
                }
                let key = self.parse_unique_key(key, KeyRole::Cosigner)?;
                self.define_rule(name, Rule::Cosigner(index))?;
                let (name, url) = (
                    name.into(),
                    words.get(3).map(|url| url.trim_end_matches('/').into()),
                );
                (self.policy.cosigners).push(ListedCosigner { name, key, url });
            }
            ["group", name, threshold, ref members @ ..] => {
                let group = self.parse_group(threshold, members)?;
                self.define_rule(name, group)?;
            }
            ["quorum", _] if self.has_quorum => {
                return Err(ParseErrorKind::Syntax("a policy has one quorum line"));
            }
            ["quorum", name] => {
                self.policy.quorum = (name != "none")
                    .then(|| self.find_rule_index(name))
                    .transpose()?;
                self.has_quorum = true;
            }
            _ => {
                return Err(ParseErrorKind::Syntax(
                    "a line is `log VKEY [URL]`, `witness NAME VKEY [URL]`, `group NAME all|any|K MEMBER...`, `quorum NAME` or `# comment`",
                ));
            }
        }
        Ok(())
    }

    fn parse_unique_key(&mut self, text: &str, role: KeyRole) -> Result<NoteKey, ParseErrorKind> {
        let key = NoteKey::from_sigsum(text, role).map_or_else(|| text.parse(), Ok)?;
        match (key.supports_role(role), role) {
            (false, KeyRole::Cosigner) => Err("this is a log's key, not a cosigner's"),
            (false, KeyRole::Log) => Err("this is a cosigner's key, not a log's"),
            _ if !self.keys.insert((role as u8, key.encoded().1.into())) => {
                Err("this key is listed twice")
            }
            _ => Ok(key),
        }
        .map_err(ParseErrorKind::Syntax)
    }

    fn parse_group(&mut self, threshold: &str, names: &[&str]) -> Result<Rule, ParseErrorKind> {
        let threshold = match threshold {
            "all" => Some(names.len()),
            "any" => Some(1),
            number => number.parse().ok(),
        };
        let threshold = (threshold.filter(|threshold| (1..=names.len()).contains(threshold)))
            .ok_or(ParseErrorKind::Syntax(
                "a group needs members, and `all`, `any` or a number from 1 to their count",
            ))?;
        let mut members = Vec::new();
        for name in names {
            let member = self.find_rule_index(name)?;
            if !self.grouped.insert(member) {
                return Err(ParseErrorKind::DuplicateMember(name.to_string()));
            }
            members.push(member);
        }
        Ok(Rule::Group { threshold, members })
    }

    fn define_rule(&mut self, name: &'a str, rule: Rule) -> Result<(), ParseErrorKind> {
        if name == "none" || (self.rule_named.insert(name, self.policy.rules.len())).is_some() {
            return Err(ParseErrorKind::DuplicateName(name.into()));
        }
        self.policy.rules.push(rule);
        Ok(())
    }

    fn find_rule_index(&self, name: &str) -> Result<usize, ParseErrorKind> {
        let rule = self.rule_named.get(name).copied();
        rule.ok_or_else(|| ParseErrorKind::Undefined(name.into()))
    }
}
