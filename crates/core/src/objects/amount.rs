/// Minor units of one currency. There is no upper bound.
pub type Amount = num_bigint::BigUint;

/// Parses `text` as an amount. Returns `None` unless it matches `0|[1-9][0-9]*`.
pub fn parse_amount(text: &str) -> Option<Amount> {
    if !super::is_amount(text) {
        return None;
    }
    text.parse::<u64>()
        .map(Amount::from)
        .or_else(|_| text.parse())
        .ok()
}
