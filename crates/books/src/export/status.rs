//! Status columns, which show that a row may not have moved money.

use super::{
    error::ExportRowError,
    layout::{Layout, is_same_title},
};

/// Substrings of titles that always name a status.
const STATUS_TITLE_PARTS: [&str; 2] = ["status", "statut"];
/// Other titles that always name a status.
const STATUS_TITLES: [&str; 2] = ["transaction state", "payment state"];
/// Substrings of titles that may also name something else, such as the state in an address.
const POSSIBLE_STATUS_TITLE_PARTS: [&str; 5] = ["state", "result", "outcome", "stato", "estado"];
const COMPLETED_VALUES: [&str; 20] = [
    "complete",
    "completed",
    "success",
    "successful",
    "succeeded",
    "settled",
    "paid",
    "posted",
    "book",
    "booked",
    "cleared",
    "reconciled",
    "executed",
    "confirmed",
    "done",
    "ok",
    "gebucht",
    "abgeschlossen",
    "completado",
    "completato",
];
const INCOMPLETE_WORDS: [&str; 22] = [
    "unsuccessful",
    "returned",
    "storniert",
    "cancelled",
    "canceled",
    "failed",
    "failure",
    "error",
    "declined",
    "denied",
    "rejected",
    "expired",
    "void",
    "voided",
    "reversed",
    "reverted",
    "pending",
    "processing",
    "scheduled",
    "cancelado",
    "annullato",
    "annulé",
];

/// A column that has, or may have, the status of each payment.
#[derive(Debug, Clone, Copy)]
pub(super) enum StatusColumn {
    /// Every value must mean that the payment completed.
    Certain,
    /// No value may mean that the payment did not complete.
    Possible,
}

impl StatusColumn {
    /// Returns `None` if `title` names no status.
    pub(super) fn from_title(title: &str, layout: &Layout) -> Option<Self> {
        // These two words contain "state" and "statut", but name no status.
        let lowercase_title = title
            .to_lowercase()
            .replace("statement", " ")
            .replace("statutory", " ");
        let is_part = |part: &&str| lowercase_title.contains(part);
        let is_status = STATUS_TITLE_PARTS.iter().any(is_part);
        if !(is_status || POSSIBLE_STATUS_TITLE_PARTS.iter().any(is_part))
            || layout.find_fields(title).next().is_some()
        {
            return None;
        }
        // With `--outgoing-if`, its values may be directions, such as "Sent" and "Received".
        let is_direction =
            (layout.outgoing_if.as_ref()).is_some_and(|(name, _)| is_same_title(name, title));
        match (is_status || is_listed(&STATUS_TITLES, title)) && !is_direction {
            true => Some(Self::Certain),
            false => Some(Self::Possible),
        }
    }

    /// Rejects a `value` under which the row may not have moved money. An empty one is accepted.
    pub(super) fn check_value(self, title: &str, value: &str) -> Result<(), ExportRowError> {
        let is_accepted = match self {
            Self::Certain => value.is_empty() || is_listed(&COMPLETED_VALUES, value),
            Self::Possible => !value
                .split(|character: char| !character.is_alphabetic())
                .any(|word| is_listed(&INCOMPLETE_WORDS, word)),
        };
        match is_accepted {
            true => Ok(()),
            false => Err(ExportRowError::NotCompleted {
                title: title.into(),
                value: value.into(),
            }),
        }
    }
}

fn is_listed(list: &[&str], text: &str) -> bool {
    list.iter().any(|entry| is_same_title(entry, text))
}
