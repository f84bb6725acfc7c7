//! The witness network's lists of logs (`logs/v0`).

use std::fmt;

use super::{KeyRole, NoteError, NoteKey};

const HEADER: &str = "logs/v0";

/// A log that a cosigner may follow.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ListedLog {
    /// The first line of the log's tree heads.
    pub origin: String,
    /// The log's key.
    pub key: NoteKey,
}

/// A list of logs.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct LogList {
    /// The logs, in file order.
    pub logs: Vec<ListedLog>,
    /// The errors of logs with an unusable key. These logs are skipped so that the others are still
    /// cosigned.
    pub skipped: Vec<LogListError>,
}

/// An error in a log list.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct LogListError {
    /// The 1-based line number.
    pub line: usize,
    /// The error on that line.
    #[source]
    pub cause: NoteError,
}

impl From<NoteKey> for ListedLog {
    /// Uses the key's name as the origin.
    fn from(key: NoteKey) -> Self {
        let origin = key.name().into();
        Self { origin, key }
    }
}

impl LogList {
    /// Returns whether `text` starts with a log list header of any version.
    pub fn has_header(text: &str) -> bool {
        let first = content_lines(text).next();
        first.is_some_and(|(_, line)| line.starts_with("logs/"))
    }

    /// Parses a list. Each log has the lines `vkey`, an optional `origin`, `qpd` and `contact`, in
    /// that order.
    pub fn parse(text: &str) -> Result<Self, LogListError> {
        let error_at_line = |line, cause| LogListError {
            line,
            cause: NoteError(cause),
        };
        let mut lines = content_lines(text).peekable();
        match lines.next() {
            Some((_, HEADER)) => {}
            other => {
                let line = other.map_or(1, |(line, _)| line);
                return Err(error_at_line(
                    line,
                    "a list of logs starts with logs/v0; no other version is read",
                ));
            }
        }
        let mut list = Self::default();
        while let Some(&(first_line, _)) = lines.peek() {
            let mut take_field = |name| {
                let value = parse_field(lines.peek()?.1, name)?;
                lines.next().map(|_| value)
            };
            let fields = [
                take_field("vkey"),
                take_field("origin"),
                take_field("qpd"),
                take_field("contact"),
            ];
            // Requiring the last field also rejects a list that is truncated within an origin.
            let [Some(key), origin, Some(_), Some(_)] = fields else {
                return Err(error_at_line(
                    first_line,
                    "a log is the lines vkey VKEY, optionally origin ORIGIN, qpd NUMBER and contact TEXT, in that order",
                ));
            };
            match parse_log_key(key) {
                Ok(key) => list.logs.push(ListedLog {
                    origin: origin.unwrap_or(key.name()).into(),
                    key,
                }),
                Err(cause) => list.skipped.push(LogListError {
                    line: first_line,
                    cause,
                }),
            }
        }
        Ok(list)
    }
}

impl fmt::Display for LogList {
    /// Writes placeholders for the rate and contact, which are not retained.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{HEADER}")?;
        self.logs.iter().try_for_each(|ListedLog { origin, key }| {
            writeln!(f, "\nvkey {key}")?;
            if origin != key.name() {
                writeln!(f, "origin {origin}")?;
            }
            writeln!(f, "qpd 86400\ncontact unknown")
        })
    }
}

fn content_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let numbered = (1..).zip(text.lines().map(str::trim));
    numbered.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'))
}

fn parse_field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
    let (first, value) = line.split_once(char::is_whitespace)?;
    (first == name).then(|| value.trim_start())
}

fn parse_log_key(text: &str) -> Result<NoteKey, NoteError> {
    let key = Some(text.parse::<NoteKey>()?).filter(|key| key.supports_role(KeyRole::Log));
    key.ok_or(NoteError("this is a cosigner's key, not a log's"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::format::{SecretKey, Signer};

    fn create_log_key(name: &str) -> NoteKey {
        NoteKey::new(
            name,
            KeyRole::Log,
            SecretKey::from_seed([1; 32]).public_key(),
        )
    }

    #[test]
    fn only_the_log_with_an_unknown_key_type_is_skipped() {
        let (a, b) = (create_log_key("a.example"), create_log_key("b.example"));
        let text = format!(
            "# all\n logs/v0 \n\nvkey {a}\nqpd 1\ncontact a (at) b\nvkey ct.example+00000000+BQAA\nqpd 1\ncontact c\r\nvkey\t{b}\r\norigin go.sum  tree\r\nqpd 24\r\ncontact d"
        );
        let list = LogList::parse(&text).unwrap();
        let origins = Vec::from_iter(list.logs.iter().map(|log| &log.origin));
        assert_eq!(origins, ["a.example", "go.sum  tree"]);
        assert_eq!(list.skipped[0].line, 7);
        assert_eq!(LogList::parse(&list.to_string()).unwrap().logs, list.logs);
    }

    #[test]
    fn truncated_or_newer_list_is_rejected() {
        let key = create_log_key("a.example");
        for (text, line) in [
            (format!("logs/v0\nvkey {key}\norigin half an orig"), 2),
            (
                format!("logs/v0\nvkey {key}\nqpd 1\ncontact a\norigin late"),
                5,
            ),
            ("# new\nlogs/v1\n".into(), 2),
        ] {
            assert!(LogList::has_header(&text));
            assert_eq!(LogList::parse(&text).unwrap_err().line, line);
        }
    }
}
