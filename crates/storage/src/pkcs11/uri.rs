//! PKCS#11 URIs (RFC 7512). No error message quotes the URI, since it may contain the PIN.

use std::{path::PathBuf, str::FromStr};

use percent_encoding::percent_decode_str;
use zeroize::Zeroizing;

pub(super) const SCHEME: &str = "pkcs11:";

/// The reason why a string is not a PKCS#11 URI that identifies one key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct UriError(&'static str);

/// The location of a key, and the login credentials.
#[derive(Default)]
pub(super) struct Uri {
    pub module: PathBuf,
    pub token: Option<String>,
    pub manufacturer: Option<String>,
    pub model: Option<String>,
    pub serial: Option<String>,
    pub slot: Option<u64>,
    pub object: Option<Vec<u8>>,
    pub id: Option<Vec<u8>>,
    pub pin: Option<Pin>,
}

pub(super) enum Pin {
    Value(Zeroizing<String>),
    File(PathBuf),
}

impl FromStr for Uri {
    type Err = UriError;

    fn from_str(text: &str) -> Result<Self, UriError> {
        let rest = text.trim().strip_prefix(SCHEME);
        let rest = rest.ok_or(UriError("a PKCS#11 URI starts with pkcs11:"))?;
        if rest.contains(['\n', '\r']) {
            return Err(UriError("a PKCS#11 URI is one line"));
        }
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (mut uri, mut seen_names) = (Self::default(), Vec::new());
        for attribute in path
            .split(';')
            .chain(query.split('&'))
            .filter(|attribute| !attribute.is_empty())
        {
            let (name, value) = (attribute.split_once('='))
                .ok_or(UriError("each attribute of a PKCS#11 URI is NAME=VALUE"))?;
            if seen_names.contains(&name) {
                return Err(UriError("an attribute of the PKCS#11 URI is repeated"));
            }
            seen_names.push(name);
            uri.set_attribute(name, percent_decode_str(value).collect())?;
        }
        if !uri.module.is_absolute() {
            return Err(UriError(
                "the PKCS#11 URI needs ?module-path= and the absolute path of the token's library",
            ));
        }
        if uri.object.is_none() && uri.id.is_none() {
            return Err(UriError(
                "the PKCS#11 URI needs object= or id=, to name the key",
            ));
        }
        Ok(uri)
    }
}

impl Uri {
    fn set_attribute(&mut self, name: &str, value: Vec<u8>) -> Result<(), UriError> {
        let decode_utf8 = |value| {
            String::from_utf8(value)
                .map_err(|_| UriError("a value in the PKCS#11 URI is not UTF-8"))
        };
        match name {
            "module-path" => self.module = decode_utf8(value)?.into(),
            "token" => self.token = Some(decode_utf8(value)?),
            "manufacturer" => self.manufacturer = Some(decode_utf8(value)?),
            "model" => self.model = Some(decode_utf8(value)?),
            "serial" => self.serial = Some(decode_utf8(value)?),
            "slot-id" => {
                let slot = decode_utf8(value)?.parse();
                self.slot = Some(slot.map_err(|_| UriError("slot-id must be a number"))?);
            }
            "object" => self.object = Some(value),
            "id" => self.id = Some(value),
            // Tools list both objects of a key pair, and either URI identifies the pair.
            "type" if value == b"private" || value == b"public" => {}
            "pin-value" | "pin-source" if self.pin.is_some() => {
                return Err(UriError("give pin-value or pin-source, not both"));
            }
            "pin-value" => self.pin = Some(Pin::Value(decode_utf8(value)?.into())),
            "pin-source" => {
                let source = decode_utf8(value)?;
                let path = ["file://", "file:"]
                    .iter()
                    .find_map(|prefix| source.strip_prefix(prefix));
                self.pin = Some(Pin::File(path.unwrap_or(&source).into()));
            }
            _ => {
                return Err(UriError(
                    "the PKCS#11 URI may have token, manufacturer, model, serial, slot-id, object, id, type=private, module-path, and pin-source or pin-value",
                ));
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_uri_in_p11tool_format_is_parsed() {
        let text = "pkcs11:model=SoftHSM%20v2;serial=1f;token=My%20token;id=%01%FF;object=log;type=private?module-path=/lib/hsm.so&pin-source=file:///run/pin\r\n";
        let uri: Uri = text.parse().unwrap();
        assert_eq!(uri.token.as_deref(), Some("My token"));
        assert_eq!(uri.id, Some(vec![1, 255]));
        assert!(matches!(uri.pin, Some(Pin::File(path)) if path.as_os_str() == "/run/pin"));
    }

    #[test]
    fn a_parse_error_omits_the_pin() {
        for (text, cause) in [
            ("pkcs11:object=a?pin-value=8421", "module-path"),
            (
                "pkcs11:token=a?module-path=/m&pin-value=8421",
                "object= or id=",
            ),
            ("pkcs11:objet=a?module-path=/m&pin-value=8421", "may have"),
            ("pkcs11:object=a;object=b?pin-value=8421", "repeated"),
            ("pkcs11:object=a?pin-value=8421&pin-source=/p", "not both"),
        ] {
            let error = text.parse::<Uri>().err().unwrap().to_string();
            assert!(error.contains(cause) && !error.contains("8421"), "{error}");
        }
    }
}
