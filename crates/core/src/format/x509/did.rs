//! did:x509, version 0: a certificate authority's fingerprint, and predicates on the leaf
//! certificate.

use std::{borrow::Cow, str::FromStr};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use x509_cert::{
    TbsCertificate,
    der::{
        self, Decode,
        asn1::{Any, Ia5StringRef, ObjectIdentifier, Utf8StringRef},
    },
    ext::pkix::{
        ExtendedKeyUsage, SubjectAltName,
        name::{DirectoryString, GeneralName},
    },
};

use super::{
    CertificateError, Chain,
    conformance::{self, USERNAME_OID},
};
use crate::format::{AnyKey, any_key::Sha2};

/// The RFC 4514 attribute types that did:x509 supports.
const ATTRIBUTES: [(&str, &str); 7] = [
    ("CN", "2.5.4.3"),
    ("C", "2.5.4.6"),
    ("L", "2.5.4.7"),
    ("ST", "2.5.4.8"),
    ("STREET", "2.5.4.9"),
    ("O", "2.5.4.10"),
    ("OU", "2.5.4.11"),
];
const FULCIO_ISSUER: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.4.1.57264.1.1");
/// Fulcio's standalone extensions are numbered under this OID.
const FULCIO_EXTENSIONS: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.4.1.57264.1");
/// The fields of the `fulcio` predicate, each with the last arc of its extension's OID.
const FULCIO_FIELDS: [(&str, u32); 17] = [
    ("issuer", 8),
    ("build-signer-uri", 9),
    ("build-signer-digest", 10),
    ("runner-environment", 11),
    ("source-repository-uri", 12),
    ("source-repository-digest", 13),
    ("source-repository-ref", 14),
    ("source-repository-identifier", 15),
    ("source-repository-owner-uri", 16),
    ("source-repository-owner-identifier", 17),
    ("build-config-uri", 18),
    ("build-config-digest", 19),
    ("build-trigger", 20),
    ("run-invocation-uri", 21),
    ("source-repository-visibility-at-signing", 22),
    ("deployment-environment", 23),
    ("token-subject", 24),
];

/// A parsed did:x509.
#[derive(Debug, Clone)]
pub struct DidX509 {
    hash: Sha2,
    fingerprint: Vec<u8>,
    /// Each predicate with its source text, for error messages.
    predicates: Vec<(String, Predicate)>,
}

#[derive(Debug, Clone)]
enum Predicate {
    Subject(Vec<(String, String)>),
    Email(String),
    Dns(String),
    Uri(String),
    /// An OID in dotted-decimal notation.
    ExtendedKeyUsage(String),
    FulcioIssuer(String),
    /// Fulcio's `otherName` in the subject alternative names.
    Username(String),
    FulcioField(ObjectIdentifier, String),
}

impl DidX509 {
    /// The prefix of every did:x509.
    pub const PREFIX: &str = "did:x509:";

    /// Resolves `did_url` per the did:x509 specification, and returns the key of the first of the
    /// DER `certificates`. Their validity periods must overlap.
    ///
    /// # Errors
    ///
    /// Fails if `did_url` or a certificate is malformed, the path is invalid, or the chain does not
    /// match the DID.
    pub fn resolve(did_url: &str, certificates: &[&[u8]]) -> Result<AnyKey, CertificateError> {
        Self::resolve_chain(did_url, &Chain::parse(certificates)?)
    }

    pub(crate) fn resolve_chain(
        did_url: &str,
        chain: &Chain<'_>,
    ) -> Result<AnyKey, CertificateError> {
        let did = strip_fragment(did_url);
        let parsed = Self::parse(did)?;
        conformance::check_did_characters(did)?;
        let key = parsed.match_chain(chain)?;
        conformance::check_certificates(&chain.parsed)?;
        Ok(key)
    }

    /// Resolves `did` without the checks in [`conformance`]. Logs contain entries that were admitted
    /// without them, and those entries stay valid.
    pub(crate) fn resolve_leniently(
        did: &str,
        chain: &Chain<'_>,
    ) -> Result<AnyKey, CertificateError> {
        Self::parse(did)?.match_chain(chain)
    }

    /// Returns the first certificate's key, if `chain` is a valid path that satisfies this DID.
    fn match_chain(&self, chain: &Chain<'_>) -> Result<AnyKey, CertificateError> {
        let mut authorities = chain.encoded.iter().skip(1);
        if !authorities.any(|der| self.hash.digest(der) == self.fingerprint) {
            return Err(CertificateError::AuthorityMismatch);
        }
        for (text, predicate) in &self.predicates {
            if !predicate.matches_certificate(chain.parsed[0].tbs_certificate())? {
                return Err(CertificateError::PredicateMismatch(text.clone()));
            }
        }
        chain.validate()?;
        chain.signer_key()
    }

    fn parse(did: &str) -> Result<Self, CertificateError> {
        let malformed = CertificateError::Did(
            "the format is did:x509:0:sha256:FINGERPRINT::POLICY, with the fingerprint in base64url",
        );
        let (authority, predicates) = did.split_once("::").ok_or(malformed.clone())?;
        let (hash, fingerprint) = match Vec::from_iter(authority.split(':'))[..] {
            ["did", "x509", "0", "sha256", fingerprint] => (Sha2::Sha256, fingerprint),
            ["did", "x509", "0", "sha384", fingerprint] => (Sha2::Sha384, fingerprint),
            ["did", "x509", "0", "sha512", fingerprint] => (Sha2::Sha512, fingerprint),
            _ => return Err(malformed),
        };
        let fingerprint = (URL_SAFE_NO_PAD.decode(fingerprint).ok())
            .filter(|fingerprint| fingerprint.len() == hash.digest(&[]).len())
            .ok_or(malformed)?;
        let predicates = predicates.split("::");
        let predicates = predicates.map(|text| Some((text.into(), Predicate::parse(text)?)));
        Ok(Self {
            hash,
            fingerprint,
            predicates: predicates.collect::<Option<_>>().ok_or(CertificateError::Did(
                "a policy is subject:KEY:VALUE…, san:email|dns|uri:VALUE, san:othername:1.3.6.1.4.1.57264.1.7:VALUE, eku:OID, fulcio-issuer:HOST or fulcio:FIELD:VALUE, with values percent-encoded",
            ))?,
        })
    }
}

impl FromStr for DidX509 {
    type Err = CertificateError;

    fn from_str(did_url: &str) -> Result<Self, CertificateError> {
        Self::parse(did_url).or_else(|_| Self::parse(strip_fragment(did_url)))
    }
}

fn strip_fragment(did_url: &str) -> &str {
    did_url.split_once('#').map_or(did_url, |(did, _)| did)
}

impl Predicate {
    fn parse(text: &str) -> Option<Self> {
        Some(match Vec::from_iter(text.split(':'))[..] {
            ["subject", ref fields @ ..] => {
                let (pairs @ [_, ..], []) = fields.as_chunks() else {
                    return None;
                };
                let mut attributes: Vec<(String, String)> = Vec::new();
                for [key, value] in pairs {
                    let known_attribute = ATTRIBUTES.iter().find(|(name, _)| name == key);
                    let oid = parse_dotted_oid(known_attribute.map_or(key, |(_, oid)| oid))?;
                    if attributes
                        .iter()
                        .any(|(previous_oid, _)| *previous_oid == oid)
                    {
                        return None;
                    }
                    attributes.push((oid, percent_decode(value)?));
                }
                Self::Subject(attributes)
            }
            ["san", "email", value] => Self::Email(percent_decode(value)?),
            ["san", "dns", value] => Self::Dns(percent_decode(value)?),
            ["san", "uri", value] => Self::Uri(percent_decode(value)?),
            ["san", "othername", oid, value] if oid == USERNAME_OID.to_string() => {
                Self::Username(percent_decode(value)?)
            }
            ["fulcio", field, value] => {
                let (_, arc) = FULCIO_FIELDS.iter().find(|(name, _)| *name == field)?;
                Self::FulcioField(
                    FULCIO_EXTENSIONS.push_arc(*arc).ok()?,
                    percent_decode(value)?,
                )
            }
            ["eku", oid] => Self::ExtendedKeyUsage(parse_dotted_oid(oid)?),
            ["fulcio-issuer", host] => {
                Self::FulcioIssuer(format!("https://{}", percent_decode(host)?))
            }
            _ => return None,
        })
    }

    fn matches_certificate(&self, signer: &TbsCertificate) -> der::Result<bool> {
        Ok(match self {
            Self::Subject(expected) => expected.iter().all(|(oid, value)| {
                let subject = signer.subject().iter();
                let mut matching = subject.filter(|attribute| attribute.oid.to_string() == *oid);
                // The method does not support a repeated attribute.
                match (matching.next(), matching.next()) {
                    (Some(single), None) => {
                        decode_attribute_text(&single.value).as_ref() == Some(value)
                    }
                    _ => false,
                }
            }),
            Self::Email(_) | Self::Dns(_) | Self::Uri(_) | Self::Username(_) => {
                let names = signer.get_extension::<SubjectAltName>()?;
                let mut names = names.iter().flat_map(|(_, names)| &names.0);
                names.any(|name| match (self, name) {
                    (Self::Email(expected), GeneralName::Rfc822Name(name))
                    | (Self::Dns(expected), GeneralName::DnsName(name))
                    | (Self::Uri(expected), GeneralName::UniformResourceIdentifier(name)) => {
                        name.as_str() == expected
                    }
                    (Self::Username(expected), GeneralName::OtherName(name)) => {
                        conformance::decode_username(name) == Some(expected.as_str())
                    }
                    _ => false,
                })
            }
            Self::FulcioField(oid, expected) => {
                let extensions = signer.extensions().into_iter().flatten();
                let mut selected = extensions.filter(|extension| extension.extn_id == *oid);
                match (selected.next(), selected.next()) {
                    (Some(single), None) => {
                        Utf8StringRef::from_der(single.extn_value.as_bytes())?.as_str() == expected
                    }
                    _ => false,
                }
            }
            Self::ExtendedKeyUsage(expected) => (signer.get_extension::<ExtendedKeyUsage>()?)
                .is_some_and(|(_, usages)| {
                    usages.0.iter().any(|usage| usage.to_string() == *expected)
                }),
            Self::FulcioIssuer(expected) => {
                (signer.extensions().into_iter().flatten()).any(|extension| {
                    extension.extn_id == FULCIO_ISSUER
                        && extension.extn_value.as_bytes() == expected.as_bytes()
                })
            }
        })
    }
}

fn parse_dotted_oid(oid: &str) -> Option<String> {
    let is_arc = |arc: &str| !arc.is_empty() && arc.bytes().all(|byte| byte.is_ascii_digit());
    oid.split('.').all(is_arc).then(|| oid.into())
}

fn percent_decode(value: &str) -> Option<String> {
    let decoded = percent_encoding::percent_decode_str(value).decode_utf8();
    decoded
        .ok()
        .filter(|text| !text.is_empty())
        .map(Cow::into_owned)
}

fn decode_attribute_text(value: &Any) -> Option<String> {
    match DirectoryString::try_from(value) {
        Ok(text) => Some(text.value().into_owned()),
        Err(_) => Some(value.decode_as::<Ia5StringRef<'_>>().ok()?.as_str().into()),
    }
}
