//! The did:x509 requirements on a DID and its certificates, beyond path validation and predicates.

use std::collections::HashSet;

use x509_cert::{
    Certificate, TbsCertificate,
    der::asn1::{ObjectIdentifier, Utf8StringRef},
    ext::pkix::{
        KeyUsage, SubjectAltName,
        name::{GeneralName, OtherName},
    },
};

use super::CertificateError;

/// The only `otherName` type that did:x509 registers: a Fulcio username.
pub(super) const USERNAME_OID: ObjectIdentifier =
    ObjectIdentifier::new_unwrap("1.3.6.1.4.1.57264.1.7");

/// The extensions that may be critical.
const KNOWN_EXTENSIONS: [ObjectIdentifier; 9] = [
    ObjectIdentifier::new_unwrap("2.5.29.15"), // keyUsage
    ObjectIdentifier::new_unwrap("2.5.29.17"), // subjectAltName
    ObjectIdentifier::new_unwrap("2.5.29.19"), // basicConstraints
    ObjectIdentifier::new_unwrap("2.5.29.30"), // nameConstraints
    ObjectIdentifier::new_unwrap("2.5.29.32"), // certificatePolicies
    ObjectIdentifier::new_unwrap("2.5.29.33"), // policyMappings
    ObjectIdentifier::new_unwrap("2.5.29.36"), // policyConstraints
    ObjectIdentifier::new_unwrap("2.5.29.37"), // extKeyUsage
    ObjectIdentifier::new_unwrap("2.5.29.54"), // inhibitAnyPolicy
];

/// Rejects a path, a query, and any other character that must be percent-encoded.
pub(super) fn check_did_characters(did: &str) -> Result<(), CertificateError> {
    let bytes = did.as_bytes();
    let is_valid = |(index, byte): (usize, &u8)| match byte {
        b'%' => (bytes.get(index + 1..index + 3))
            .is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit)),
        _ => byte.is_ascii_alphanumeric() || b":.-_".contains(byte),
    };
    match bytes.iter().enumerate().all(is_valid) {
        true => Ok(()),
        false => Err(CertificateError::Did(
            "it may have no path or query, and a value must percent-encode every character but ASCII letters, digits, '-', '.' and '_'",
        )),
    }
}

/// Rejects certificates that the specification cannot map to its model of a chain.
pub(super) fn check_certificates(certificates: &[Certificate]) -> Result<(), CertificateError> {
    for (index, certificate) in certificates.iter().enumerate() {
        let fields = certificate.tbs_certificate();
        if let Some(cause) = find_violation(fields, index == 0)? {
            let subject = fields.subject().to_string();
            return Err(CertificateError::Nonconforming { subject, cause });
        }
    }
    Ok(())
}

fn find_violation(
    fields: &TbsCertificate,
    is_leaf: bool,
) -> Result<Option<String>, CertificateError> {
    for name in [fields.subject(), fields.issuer()] {
        let mut seen_oids = HashSet::new();
        let mut oids = name.iter().map(|attribute| attribute.oid);
        if let Some(oid) = oids.find(|oid| !seen_oids.insert(*oid)) {
            return Ok(Some(format!("a name repeats the attribute {oid}")));
        }
    }
    let mut seen_oids = HashSet::new();
    for extension in fields.extensions().into_iter().flatten() {
        let oid = extension.extn_id;
        if !seen_oids.insert(oid) {
            return Ok(Some(format!("the extension {oid} is repeated")));
        }
        if extension.critical && !KNOWN_EXTENSIONS.contains(&oid) {
            return Ok(Some(format!("the critical extension {oid} is unknown")));
        }
    }
    let is_supported = |name: &GeneralName| match name {
        GeneralName::Rfc822Name(_)
        | GeneralName::DnsName(_)
        | GeneralName::UniformResourceIdentifier(_)
        | GeneralName::DirectoryName(_) => true,
        GeneralName::OtherName(name) => decode_username(name).is_some(),
        _ => false,
    };
    let alternative_names = fields.get_extension::<SubjectAltName>()?;
    if alternative_names.is_some_and(|(_, names)| !names.0.iter().all(is_supported)) {
        let cause = "a subject alternative name is not an email, DNS name, URI, directory name or valid Fulcio username";
        return Ok(Some(cause.into()));
    }
    let is_unusable = (fields.get_extension::<KeyUsage>()?)
        .is_some_and(|(_, usage)| !usage.digital_signature() && !usage.key_agreement());
    let cause = "its key usage has neither digitalSignature nor keyAgreement";
    Ok((is_leaf && is_unusable).then(|| cause.into()))
}

/// Returns `None` unless `name` is a Fulcio username with a valid UTF8String.
pub(super) fn decode_username(name: &OtherName) -> Option<&str> {
    let username = Utf8StringRef::try_from(&name.value).ok()?;
    (name.type_id == USERNAME_OID).then_some(username.as_str())
}
