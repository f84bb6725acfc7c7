/// An error in a TOML file. The message never includes the source line, which may contain a secret.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct TomlError {
    /// The 1-based line number.
    pub line: usize,
    /// A description of the error.
    pub cause: String,
}

impl TomlError {
    /// Returns a `map_err` function that locates a parser error in `text`.
    pub fn mapper_for(text: &str) -> impl Fn(toml::de::Error) -> Self {
        |error| {
            let offset = error.span().map_or(0, |span| span.start);
            Self::from_offset(text, offset, error.message().to_owned())
        }
    }

    /// Creates an error at byte `offset` of `text`.
    pub fn from_offset(text: &str, offset: usize, cause: String) -> Self {
        let line_ends = text.bytes().take(offset).filter(|byte| *byte == b'\n');
        Self {
            line: line_ends.count() + 1,
            cause,
        }
    }
}
