use super::{CborError, Value};
use crate::format::Hash;

/// Typed access to a map with integer labels. Errors name the member.
#[derive(Debug, Clone, Copy)]
pub struct Fields<'v, 'a>(&'v [(Value<'a>, Value<'a>)]);

impl<'v, 'a> Fields<'v, 'a> {
    /// Returns the members of the map `value`.
    ///
    /// # Errors
    ///
    /// Returns [`CborError::Member`] with `name` if `value` is not a map.
    pub fn from_value(value: &'v Value<'a>, name: &'static str) -> Result<Self, CborError> {
        match value {
            Value::Map(members) => Ok(Self(members)),
            _ => Err(CborError::Member {
                name,
                expected: "a map",
            }),
        }
    }

    /// Returns all key-value pairs.
    pub fn members(self) -> &'v [(Value<'a>, Value<'a>)] {
        self.0
    }

    /// Returns whether every key is one of `labels`.
    pub fn has_only_labels(self, labels: &[i64]) -> bool {
        self.0
            .iter()
            .all(|(key, _)| key.as_int().is_some_and(|label| labels.contains(&label)))
    }

    /// Returns the value for `label`, if present.
    pub fn get(self, label: i64) -> Option<&'v Value<'a>> {
        self.0
            .iter()
            .find(|(key, _)| key.as_int() == Some(label))
            .map(|(_, value)| value)
    }

    /// Returns the member `label`, converted by `convert`.
    ///
    /// # Errors
    ///
    /// Returns [`CborError::Member`] if the member is missing or `convert` returns `None`.
    pub fn get_required<T>(
        self,
        label: i64,
        name: &'static str,
        expected: &'static str,
        convert: impl FnOnce(&'v Value<'a>) -> Option<T>,
    ) -> Result<T, CborError> {
        self.get(label)
            .and_then(convert)
            .ok_or(CborError::Member { name, expected })
    }

    /// Returns the member `label`, converted by `convert`, or `None` if it is absent.
    ///
    /// # Errors
    ///
    /// Returns [`CborError::Member`] if `convert` returns `None`.
    pub fn get_optional<T>(
        self,
        label: i64,
        name: &'static str,
        expected: &'static str,
        convert: impl FnOnce(&'v Value<'a>) -> Option<T>,
    ) -> Result<Option<T>, CborError> {
        self.get(label)
            .map(|value| convert(value).ok_or(CborError::Member { name, expected }))
            .transpose()
    }

    /// Returns the member `label`, converted by `convert`, or `None` if it is null.
    ///
    /// # Errors
    ///
    /// Returns [`CborError::Member`] if the member is missing or `convert` returns `None`.
    pub fn get_nullable<T>(
        self,
        label: i64,
        name: &'static str,
        expected: &'static str,
        convert: impl FnOnce(&'v Value<'a>) -> Option<T>,
    ) -> Result<Option<T>, CborError> {
        self.get_required(label, name, expected, |value| match value {
            Value::Null => Some(None),
            other => convert(other).map(Some),
        })
    }

    /// Returns the text member `label`.
    ///
    /// # Errors
    ///
    /// Fails if the member is missing or has another type.
    pub fn get_text(self, label: i64, name: &'static str) -> Result<&'v str, CborError> {
        self.get_required(label, name, "text", Value::as_text)
    }

    /// Returns the text member `label`, or `None` if it is null.
    ///
    /// # Errors
    ///
    /// Fails if the member is missing or has another type.
    pub fn get_nullable_text(
        self,
        label: i64,
        name: &'static str,
    ) -> Result<Option<String>, CborError> {
        self.get_nullable(label, name, "text or null", |value| {
            value.as_text().map(str::to_owned)
        })
    }

    /// Returns the unsigned integer member `label`.
    ///
    /// # Errors
    ///
    /// Fails if the member is missing or has another type.
    pub fn get_uint(self, label: i64, name: &'static str) -> Result<u64, CborError> {
        self.get_required(label, name, "an unsigned integer", Value::as_uint)
    }

    /// Returns the byte string member `label`.
    ///
    /// # Errors
    ///
    /// Fails if the member is missing or has another type.
    pub fn get_bytes(self, label: i64, name: &'static str) -> Result<&'v [u8], CborError> {
        self.get_required(label, name, "a byte string", Value::as_bytes)
    }

    /// Returns the member `label` as a digest.
    ///
    /// # Errors
    ///
    /// Fails if the member is missing or is not a 32-byte string.
    pub fn get_hash(self, label: i64, name: &'static str) -> Result<Hash, CborError> {
        self.get_required(label, name, "32 bytes", Value::as_hash)
    }

    /// Returns the array member `label`.
    ///
    /// # Errors
    ///
    /// Fails if the member is missing or has another type.
    pub fn get_array(self, label: i64, name: &'static str) -> Result<&'v [Value<'a>], CborError> {
        self.get_required(label, name, "an array", Value::as_array)
    }

    /// Returns the map member `label`.
    ///
    /// # Errors
    ///
    /// Fails if the member is missing or has another type.
    pub fn get_map(self, label: i64, name: &'static str) -> Result<Self, CborError> {
        self.get_required(label, name, "a map", |value| {
            Self::from_value(value, name).ok()
        })
    }
}
