//! X.509 certificate chains. rustls-webpki validates the path, and x509-cert reads the fields.

mod conformance;
mod critical_policies;
mod did;
mod schemes;

use rustls_pki_types::{CertificateDer, SignatureVerificationAlgorithm, UnixTime};
use serde::Serialize;
use webpki::{EndEntityCert, ExtendedKeyUsageValidator, KeyPurposeIdIter, VerifiedPath};
use x509_cert::{
    Certificate,
    der::{self, Decode},
    ext::pkix::{BasicConstraints, KeyUsage},
};

use self::critical_policies::{OriginalBytesVerifier, clear_critical_flag};
pub use self::did::DidX509;
use super::{AnyKey, KeyError};
use crate::clock::display_ms;

/// The longest path that webpki builds: a leaf, six intermediates and a root.
const MAX_CERTIFICATES: usize = 8;

/// An error from validating an issuer's certificate chain.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CertificateError {
    /// The chain has too few or too many certificates.
    #[error("a chain has 2 to {MAX_CERTIFICATES} certificates, from the signer's to its root")]
    Length,
    /// A certificate cannot be parsed.
    #[error("a certificate is malformed: {0}")]
    Malformed(#[from] der::Error),
    /// The signer's key type is unsupported.
    #[error("the signer's certificate is unusable: {0}")]
    Key(#[from] KeyError),
    /// RFC 5280 path validation fails.
    #[error("the certificates are not a valid path from the first to the last: {0}")]
    Path(#[from] webpki::Error),
    /// A certificate's key usage or basic constraints forbid its role in the chain.
    #[error("the certificate {0} may not sign {1}")]
    Usage(String, &'static str),
    /// A certificate has expired.
    #[error("the certificate {subject} expired at {}", display_ms(*not_after_ms))]
    Expired {
        /// The certificate's subject.
        subject: String,
        /// The last second of the validity period.
        not_after_ms: u64,
    },
    /// A certificate is not yet valid.
    #[error("the certificate {subject} is not valid before {}", display_ms(*not_before_ms))]
    NotYetValid {
        /// The certificate's subject.
        subject: String,
        /// The start of the validity period.
        not_before_ms: u64,
    },
    /// The identifier is not a valid did:x509.
    #[error("not a did:x509: {0}")]
    Did(&'static str),
    /// A certificate violates the did:x509 specification.
    #[error("did:x509 does not allow the certificate {subject}: {cause}")]
    Nonconforming {
        /// The certificate's subject.
        subject: String,
        /// A description of the violation.
        cause: String,
    },
    /// The chain does not contain the authority that the did:x509 pins.
    #[error("no authority in the chain has the fingerprint in the did:x509")]
    AuthorityMismatch,
    /// The signer's certificate does not satisfy a predicate of the did:x509.
    #[error("the signer's certificate does not have the did:x509's {0}")]
    PredicateMismatch(String),
}

/// A certificate's subject and validity period.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Validity {
    /// The subject, in RFC 4514 format.
    pub subject: String,
    /// The start of the validity period.
    pub not_before_ms: u64,
    /// The last second of the validity period.
    pub not_after_ms: u64,
}

impl Validity {
    /// Checks that the certificate is valid at `now_ms`.
    ///
    /// # Errors
    ///
    /// Returns [`CertificateError::Expired`] or [`CertificateError::NotYetValid`] otherwise.
    pub(crate) fn check(&self, now_ms: u64) -> Result<(), CertificateError> {
        if now_ms / 1000 > self.not_after_ms / 1000 {
            return Err(CertificateError::Expired {
                subject: self.subject.clone(),
                not_after_ms: self.not_after_ms,
            });
        }
        if now_ms < self.not_before_ms {
            return Err(CertificateError::NotYetValid {
                subject: self.subject.clone(),
                not_before_ms: self.not_before_ms,
            });
        }
        Ok(())
    }
}

/// Certificates that are parsed but not validated, with the signer's first.
pub(crate) struct Chain<'a> {
    encoded: Vec<CertificateDer<'a>>,
    parsed: Vec<Certificate>,
}

impl<'a> Chain<'a> {
    pub(crate) fn parse(encoded: &[&'a [u8]]) -> Result<Self, CertificateError> {
        if !(1..=MAX_CERTIFICATES).contains(&encoded.len()) {
            return Err(CertificateError::Length);
        }
        let parsed = encoded.iter().map(|der| Certificate::from_der(der));
        Ok(Self {
            parsed: parsed.collect::<Result<_, _>>()?,
            encoded: encoded.iter().map(|der| (*der).into()).collect(),
        })
    }

    /// Returns the key of the first certificate.
    pub(crate) fn signer_key(&self) -> Result<AnyKey, CertificateError> {
        Ok(AnyKey::from_certificate(&self.parsed[0])?)
    }

    pub(crate) fn validities(&self) -> Vec<Validity> {
        let validity = |certificate: &Certificate| {
            let fields = certificate.tbs_certificate();
            let ms = |time: x509_cert::time::Time| time.to_unix_duration().as_secs() * 1000;
            Validity {
                subject: fields.subject().to_string(),
                not_before_ms: ms(fields.validity().not_before),
                not_after_ms: ms(fields.validity().not_after),
            }
        };
        self.parsed.iter().map(validity).collect()
    }

    /// Checks that each certificate is issued by the next, and that the validity periods overlap.
    /// The caller checks validity at a specific time.
    fn validate(&self) -> Result<(), CertificateError> {
        let copies: Vec<_> = (self.encoded.iter().zip(&self.parsed))
            .map(|(encoded, parsed)| clear_critical_flag(encoded, parsed))
            .collect();
        let [leaf, intermediates @ .., root] = &copies[..] else {
            return Err(CertificateError::Length);
        };
        self.check_usages()?;
        let validities = self.validities();
        let starts = validities.iter().map(|validity| validity.not_before_ms);
        let start_ms = starts.max().unwrap_or_default();
        validities
            .iter()
            .try_for_each(|validity| validity.check(start_ms))?;

        // A did:x509 may pin any certificate of the chain, so the path must skip none.
        let require_complete_path = |path: &VerifiedPath<'_>| {
            let path_intermediates = path
                .intermediate_certificates()
                .map(|certificate| certificate.der());
            let is_complete = path_intermediates.eq(intermediates.iter().cloned());
            is_complete
                .then_some(())
                .ok_or(webpki::Error::UnknownIssuer)
        };
        let wrap_algorithm = |algorithm| OriginalBytesVerifier {
            algorithm,
            copies: &copies,
            originals: &self.encoded,
        };
        let verifiers = Vec::from_iter(
            schemes::supported_algorithms()
                .into_iter()
                .map(wrap_algorithm),
        );
        let algorithms: Vec<&dyn SignatureVerificationAlgorithm> =
            verifiers.iter().map(|verifier| verifier as _).collect();
        EndEntityCert::try_from(leaf)?.verify_for_usage(
            &algorithms,
            &[webpki::anchor_from_trusted_cert(root)?],
            intermediates,
            UnixTime::since_unix_epoch(std::time::Duration::from_millis(start_ms)),
            AnyPurpose,
            None,
            Some(&require_complete_path),
        )?;
        Ok(())
    }

    /// Checks that the first certificate's key usage allows it to sign statements.
    pub(crate) fn check_signer_usage(&self) -> Result<(), CertificateError> {
        let fields = self.parsed[0].tbs_certificate();
        match fields.get_extension::<KeyUsage>()? {
            Some((_, usage)) if !usage.digital_signature() => Err(CertificateError::Usage(
                fields.subject().to_string(),
                "statements",
            )),
            _ => Ok(()),
        }
    }

    /// Checks what webpki ignores: key usage, and the root's basic constraints. webpki reads only a
    /// root's name, key and name constraints.
    fn check_usages(&self) -> Result<(), CertificateError> {
        for (index, certificate) in self.parsed.iter().enumerate().skip(1) {
            let fields = certificate.tbs_certificate();
            let usage = fields.get_extension::<KeyUsage>()?.map(|(_, usage)| usage);
            let constraints = fields.get_extension::<BasicConstraints>()?;
            let may_issue = constraints.is_some_and(|(_, constraints)| {
                constraints.ca
                    && (constraints.path_len_constraint)
                        .is_none_or(|max_len| index <= usize::from(max_len) + 1)
            });
            if !may_issue || usage.is_some_and(|usage| !usage.key_cert_sign()) {
                let operation = "the certificates before it";
                return Err(CertificateError::Usage(
                    fields.subject().to_string(),
                    operation,
                ));
            }
        }
        Ok(())
    }
}

/// Accepts any extended key usage, because a did:x509 has its own `eku` predicate.
struct AnyPurpose;

impl ExtendedKeyUsageValidator for AnyPurpose {
    fn validate(&self, mut purposes: KeyPurposeIdIter<'_, '_>) -> Result<(), webpki::Error> {
        purposes.try_for_each(|purpose| purpose.map(drop))
    }
}
