//! Extracts keys, entry indexes and hashes from text that a user typed or pasted.

use cedulon_core::format::{KeyError, PublicKey};

/// Returns the key that `text` is or contains. A private key or a malformed `did:key` is an error.
pub(super) fn parse_key(text: &str) -> Result<Option<PublicKey>, KeyError> {
    let error = match text.parse() {
        Ok(key) => return Ok(Some(key)),
        Err(KeyError::Private) => return Err(KeyError::Private),
        Err(error) => error,
    };
    match split_words(text).find_map(|word| format!("did:key:{word}").parse().ok()) {
        None if text.starts_with("did:key:") => Err(error),
        key => Ok(key),
    }
}

/// Parses an entry index: `7`, `Entry #7`, `entry-7.scitt`, or `49,999` with any thousands
/// separator.
pub(super) fn parse_index(text: &str) -> Option<u64> {
    let text = text.to_lowercase();
    let digits = match text.strip_prefix("entry") {
        Some(rest) => rest.trim_start_matches(['-', ':']),
        None => &text,
    };
    let digits = digits.trim_start().trim_start_matches('#').trim_start();
    let digits = digits
        .trim_end_matches(".scitt")
        .trim_end_matches(['.', ',']);
    let groups = Vec::from_iter(digits.split(|c: char| c.is_whitespace() || ",.'’_".contains(c)));
    let (first, rest) = groups.split_first()?;
    let is_grouped = (1..=3).contains(&first.len()) && rest.iter().all(|group| group.len() == 3);
    // A hash may be all digits, and start with zeros.
    let digits = Some(groups.concat()).filter(|digits| digits.len() <= 20)?;
    (rest.is_empty() || is_grouped).then(|| digits.parse().ok())?
}

/// Returns each hex-encoded SHA-256, SHA-384 or SHA-512 digest in `text`.
pub(super) fn find_digests(text: &str) -> impl Iterator<Item = Vec<u8>> {
    let decoded = split_words(text).filter_map(|word| const_hex::decode(word.to_lowercase()).ok());
    decoded.filter(|digest| [32, 48, 64].contains(&digest.len()))
}

fn split_words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric())
}

#[cfg(test)]
mod tests {
    use super::parse_index;

    #[test]
    fn separators_are_accepted_only_between_groups_of_three_digits() {
        for text in [
            "49999",
            "49,999",
            "49.999",
            "49\u{202f}999",
            "Entry #49 999,",
            "entry-49999.scitt",
        ] {
            assert_eq!(parse_index(text), Some(49_999), "{text}");
        }
        for text in [
            "",
            "entry",
            "4.5",
            "1,2,3",
            "-1",
            "2027-01-31",
            "1234,567",
            &"0".repeat(64),
        ] {
            assert_eq!(parse_index(text), None, "{text}");
        }
    }
}
