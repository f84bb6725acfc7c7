//! Reads a call's options and files.

use std::{borrow::Cow, fmt, str::FromStr};

use cedulon_core::format::{SecretKey, decode_text};
use serde::{Deserialize, de::DeserializeOwned};

use crate::{Code, Failure};

/// The arguments of a call.
pub struct Input {
    /// A JSON object, which references each file as `{"file": INDEX, "name": NAME}`.
    pub options: String,
    /// The contents of the files, by index.
    pub files: Vec<Vec<u8>>,
}

/// A reference to an element of [`Input::files`].
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a file's bytes")]
pub(crate) struct File {
    file: usize,
    name: Option<String>,
}

/// Inline text, or a file that contains text.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected text, or a file's bytes")]
pub(crate) enum Text {
    Inline(String),
    File(File),
}

impl File {
    /// Returns the name used in reports and errors, which defaults to `option`.
    pub(crate) fn name<'a>(&'a self, option: &'a str) -> &'a str {
        self.name.as_deref().unwrap_or(option)
    }

    /// Returns the name of the file at `index` in the list `option`, which defaults to
    /// `option[index]`.
    pub(crate) fn name_at(&self, option: &str, index: usize) -> String {
        (self.name.clone()).unwrap_or_else(|| format!("{option}[{index}]"))
    }
}

impl Input {
    pub(crate) fn parse_options<T: DeserializeOwned>(&self) -> Result<T, Failure> {
        let mut json = serde_json::Deserializer::from_str(&self.options);
        serde_path_to_error::deserialize(&mut json).map_err(redact_parse_error)
    }

    pub(crate) fn bytes(&self, file: &File) -> Result<&[u8], Failure> {
        let bytes = self.files.get(file.file).map(Vec::as_slice);
        bytes.ok_or_else(|| Failure::new(Code::InvalidArgument, "expected a file's bytes"))
    }

    pub(crate) fn contents<'a>(&'a self, text: &'a Text) -> Result<&'a [u8], Failure> {
        match text {
            Text::Inline(text) => Ok(text.as_bytes()),
            Text::File(file) => self.bytes(file),
        }
    }

    pub(crate) fn decode_text<'a>(
        &'a self,
        option: &str,
        text: &'a Text,
    ) -> Result<Cow<'a, str>, Failure> {
        decode_text(self.contents(text)?).map_err(|cause| Failure::invalid(option, cause))
    }

    pub(crate) fn parse<T: FromStr<Err: fmt::Display>>(
        &self,
        option: &str,
        text: &Text,
    ) -> Result<T, Failure> {
        parse(option, &self.decode_text(option, text)?)
    }

    pub(crate) fn parse_all<'a, T: FromStr<Err: fmt::Display>>(
        &self,
        option: &str,
        texts: impl IntoIterator<Item = &'a Text>,
    ) -> Result<Vec<T>, Failure> {
        let parsed = texts.into_iter().map(|text| self.parse(option, text));
        parsed.collect()
    }

    pub(crate) fn parse_optional<T: FromStr<Err: fmt::Display>>(
        &self,
        option: &str,
        text: &Option<Text>,
    ) -> Result<Option<T>, Failure> {
        Ok(self.parse_all(option, text)?.pop())
    }

    pub(crate) fn parse_secret_key(&self, key: &Text) -> Result<SecretKey, Failure> {
        SecretKey::from_pem(&self.decode_text("key", key)?)
            .map_err(|cause| Failure::invalid("key", cause))
    }
}

pub(crate) fn parse<T: FromStr<Err: fmt::Display>>(option: &str, text: &str) -> Result<T, Failure> {
    text.parse()
        .map_err(|cause| Failure::invalid(option, cause))
}

/// Converts a deserialization error to a [`Failure`]. Removes the unexpected string that serde
/// quotes, because it may be a private key.
pub(crate) fn redact_parse_error(error: serde_path_to_error::Error<serde_json::Error>) -> Failure {
    let (option, message) = (error.path().to_string(), error.inner().to_string());
    let cause = (message.rsplit_once(" at line ")).map_or(&*message, |(cause, _)| cause);
    let cause = match cause.rsplit_once(", expected ") {
        Some((actual, expected)) if actual.contains('"') => format!("expected {expected}"),
        _ => cause.into(),
    };
    Failure::invalid(if option == "." { "options" } else { &option }, cause)
}
