//! Classifies the field names and the values of a preview as secret or public.

use std::ops::{Range, RangeInclusive};

const MIN_TOKEN_BYTES: usize = 12;
const LONG_TOKEN_BYTES: usize = 24;
/// A number with 13 digits is more often a phone number, a barcode or a timestamp.
const CARD_DIGIT_COUNTS: RangeInclusive<usize> = 14..=19;
/// A field is a credential if a word of its name ends with one of these.
const CREDENTIAL_SUFFIXES: &str = "secret password passwd passphrase passcode pwd sig signature \
    credential credentials auth authorization bearer jwt sessionid cookie otp pin cvv cvc mnemonic \
    ssn cardnumber cardnum cardno ccnumber ccnum creditcard";
/// These suffixes also mark a credential, unless the name has a public qualifier or one of
/// [`RECIPIENT_WORDS`].
const AMBIGUOUS_SUFFIXES: &str = "key token pass session code";
const SECRET_QUALIFIERS: &str = "access api private priv refresh security signing verification";
const PUBLIC_KEY_QUALIFIERS: &str = "pub public";
const PUBLIC_CODE_QUALIFIERS: &str = "airline airport area bank bar city country currency de en \
    error geo iata iso item lang language locale post postal product region sort source state \
    station status swift uni zip";
const RECIPIENT_WORDS: &str = "to recipient recipients beneficiary payee address";
const IDENTIFIER_WORDS: &str = "email product item model";
/// The values of these fields may pass the Luhn check by chance.
const NUMERIC_IDENTIFIER_WORDS: &str = "phone iban sku";

/// The classification of a field's value by the field's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum FieldKind {
    /// The entire value is secret.
    Credential,
    /// The value is shown even if it resembles a token.
    Identifier,
    /// The value is shown even if it resembles a token or a card number.
    NumericIdentifier,
    /// The value is classified by its format.
    Other,
}

pub(super) fn classify_field(name: &str) -> FieldKind {
    let words = split_name(name);
    let has_word = |list| words.iter().any(|word| is_listed(list, word));
    let (mut is_ambiguous, mut previous) = (false, "");
    for word in &words {
        let pair = format!("{previous}{word}");
        let mut suffixes = CREDENTIAL_SUFFIXES.split(' ');
        if word == "pan" || suffixes.any(|suffix| word.ends_with(suffix) || pair == suffix) {
            return FieldKind::Credential;
        }
        for suffix in AMBIGUOUS_SUFFIXES.split(' ') {
            let qualifier = match word.strip_suffix(suffix) {
                None => continue,
                Some("") => previous,
                Some(prefix) => prefix,
            };
            if is_listed(SECRET_QUALIFIERS, qualifier) {
                return FieldKind::Credential;
            }
            is_ambiguous |= !(suffix == "key" && is_listed(PUBLIC_KEY_QUALIFIERS, qualifier)
                || suffix == "code" && is_listed(PUBLIC_CODE_QUALIFIERS, qualifier));
        }
        previous = word;
    }
    match (is_ambiguous, has_word(RECIPIENT_WORDS)) {
        (true, false) => FieldKind::Credential,
        (true, true) => FieldKind::Other,
        _ if has_word(NUMERIC_IDENTIFIER_WORDS) => FieldKind::NumericIdentifier,
        (false, true) => FieldKind::Identifier,
        _ if has_word(IDENTIFIER_WORDS) => FieldKind::Identifier,
        _ => FieldKind::Other,
    }
}

fn is_listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

/// Returns the lowercase words of a name in snake case, kebab case or camel case.
fn split_name(name: &str) -> Vec<String> {
    let (mut spaced, mut follows_lowercase) = (String::new(), false);
    for character in name.chars() {
        if !character.is_alphabetic() || follows_lowercase && character.is_uppercase() {
            spaced.push(' ');
        }
        spaced.extend(
            character
                .to_lowercase()
                .filter(|lowercase| lowercase.is_alphabetic()),
        );
        follows_lowercase = character.is_lowercase();
    }
    spaced.split_whitespace().map(Into::into).collect()
}

/// Returns whether `word` resembles a secret token. Addresses, numbers, dates, hyphenated words and
/// most camel case names do not.
pub(super) fn resembles_token(word: &str) -> bool {
    let has_digit = |text: &str| text.contains(|character: char| character.is_ascii_digit());
    let is_address = word.len() == 42 && word.starts_with("0x");
    let is_number = word.len() < LONG_TOKEN_BYTES && !word.contains(char::is_alphabetic);
    let is_mixed = word.len() >= LONG_TOKEN_BYTES
        && has_digit(word)
        && word.contains(char::is_uppercase)
        && word.contains(char::is_lowercase);
    let has_opaque_segment = word.split(['-', '_', '+']).any(|segment| {
        segment.len() >= LONG_TOKEN_BYTES || segment.len() >= MIN_TOKEN_BYTES && has_digit(segment)
    });
    word.is_ascii()
        && !is_address
        && !is_number
        && (is_mixed || has_opaque_segment || has_random_case(word))
}

/// Returns whether a quarter of `word` is uppercase, and it changes to uppercase at least twice.
fn has_random_case(word: &str) -> bool {
    let uppercase_count = word.bytes().filter(u8::is_ascii_uppercase).count();
    let transition_count = (word.as_bytes().windows(2))
        .filter(|pair| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase())
        .count();
    word.len() >= MIN_TOKEN_BYTES && uppercase_count * 4 >= word.len() && transition_count >= 2
}

/// Returns the range of the first card number in `text`. Spaces or hyphens may group its digits.
pub(super) fn find_card_number(text: &str) -> Option<Range<usize>> {
    let bytes = text.as_bytes();
    (0..bytes.len()).find_map(|start| {
        let continues_word = match bytes[..start] {
            [.., b'0'..=b'9', b'.'] => true,
            [.., previous] => previous.is_ascii_alphanumeric(),
            [] => false,
        };
        if continues_word || !matches!(bytes[start], b'2'..=b'6') {
            return None;
        }
        let mut digits = Vec::new();
        for (index, &byte) in bytes.iter().enumerate().skip(start) {
            match byte {
                b'0'..=b'9' if digits.len() < *CARD_DIGIT_COUNTS.end() => digits.push(byte - b'0'),
                b' ' | b'-' | b'+' if bytes[index - 1].is_ascii_digit() => continue,
                _ => break,
            }
            let ends_word = !bytes.get(index + 1).is_some_and(u8::is_ascii_alphanumeric);
            if ends_word && CARD_DIGIT_COUNTS.contains(&digits.len()) && passes_luhn_check(&digits)
            {
                return Some(start..index + 1);
            }
        }
        None
    })
}

fn passes_luhn_check(digits: &[u8]) -> bool {
    let weighted = (digits.iter().rev().zip([1, 2].into_iter().cycle()))
        .map(|(&digit, weight)| u32::from(digit) * weight);
    let sum: u32 = weighted.map(|value| value / 10 + value % 10).sum();
    sum.is_multiple_of(10)
}
