//! The TLS client for the database.

use std::{path::Path, sync::Arc};

use cedulon_storage::disk;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
    server::ParsedCertificate,
};
use rustls_platform_verifier::BuilderVerifierExt;
use x509_cert::{
    Certificate, TbsCertificate,
    der::{Decode, asn1::ObjectIdentifier},
    ext::pkix::SubjectAltName,
};
use zeroize::Zeroizing;

use super::url::TlsSettings;
use crate::error::{DatabaseError, LogError};

const MAX_PEM_BYTES: u64 = 4 << 20;
const COMMON_NAME: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.4.3");

/// Builds the TLS client configuration. Without `settings`, the driver never starts TLS, and the
/// configuration has no trust anchors.
pub(super) fn build_client_config(settings: Option<TlsSettings>) -> Result<ClientConfig, LogError> {
    let provider = aws_lc_rs::default_provider();
    let algorithms = provider.signature_verification_algorithms;
    let builder = ClientConfig::builder_with_provider(provider.into());
    let versions = match settings.as_ref().is_some_and(|tls| tls.requires_tls13) {
        true => vec![&rustls::version::TLS13],
        false => rustls::DEFAULT_VERSIONS.to_vec(),
    };
    let builder = builder
        .with_protocol_versions(&versions)
        .map_err(DatabaseError::Tls)?;
    let mut roots = RootCertStore::empty();
    let Some(settings) = settings else {
        return Ok(builder.with_root_certificates(roots).with_no_client_auth());
    };
    let builder = if let Some(path) = &settings.authorities {
        let trusted_certificates = read_pem::<CertificateDer<'static>>(path)?;
        roots.add_parsable_certificates(trusted_certificates.clone());
        let verifier = RootCertVerifier {
            roots,
            trusted_certificates,
            checks_name: !settings.accepts_any_name,
            algorithms,
        };
        (builder.dangerous()).with_custom_certificate_verifier(Arc::new(verifier))
    } else {
        builder
            .with_platform_verifier()
            .map_err(DatabaseError::Tls)?
    };
    let Some((chain, key)) = &settings.identity else {
        return Ok(builder.with_no_client_auth());
    };
    let key = read_pem::<PrivateKeyDer<'_>>(key)?.swap_remove(0);
    Ok(builder
        .with_client_auth_cert(read_pem(chain)?, key)
        .map_err(DatabaseError::Tls)?)
}

/// Reads the PEM items in `path`, of which there must be at least one. Parser errors are discarded,
/// because they may quote a key.
fn read_pem<T: PemObject>(path: &Path) -> Result<Vec<T>, LogError> {
    let text = Zeroizing::new(disk::read_text(path, MAX_PEM_BYTES)?);
    match T::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(items) if !items.is_empty() => Ok(items),
        _ => Err(DatabaseError::NotPem(path.into()).into()),
    }
}

/// Verifies a server against `sslrootcert`, as libpq does.
#[derive(Debug)]
struct RootCertVerifier {
    roots: RootCertStore,
    /// The certificates in that file. A server may present one of them, such as a self-signed one.
    trusted_certificates: Vec<CertificateDer<'static>>,
    /// True for `verify-full`, and false for `verify-ca`.
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

fn parse_certificate(der: &[u8]) -> Result<Certificate, CertificateError> {
    Certificate::from_der(der).map_err(|_| CertificateError::BadEncoding)
}

fn check_validity(fields: &TbsCertificate, now: UnixTime) -> Result<(), CertificateError> {
    let validity = fields.validity();
    if now.as_secs() < validity.not_before.to_unix_duration().as_secs() {
        Err(CertificateError::NotValidYet)
    } else if now.as_secs() > validity.not_after.to_unix_duration().as_secs() {
        Err(CertificateError::Expired)
    } else {
        Ok(())
    }
}

/// Returns whether `der` has no subject alternative name, and has `name` as its common name.
fn matches_common_name(der: &[u8], name: &ServerName<'_>) -> bool {
    parse_certificate(der).is_ok_and(|certificate| {
        let fields = certificate.tbs_certificate();
        let common_name = (fields.subject().iter()).find(|attribute| attribute.oid == COMMON_NAME);
        matches!(fields.get_extension::<SubjectAltName>(), Ok(None))
            && common_name.is_some_and(|attribute| {
                (attribute.value.value()).eq_ignore_ascii_case(name.to_str().as_bytes())
            })
    })
}

impl ServerCertVerifier for RootCertVerifier {
    fn verify_server_cert(
        &self,
        server: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let parsed = ParsedCertificate::try_from(server)?;
        if (self.trusted_certificates.iter()).any(|trusted| trusted[..] == server[..]) {
            // Path validation would reject a CA certificate, which `openssl req -x509` creates.
            check_validity(parse_certificate(server)?.tbs_certificate(), now)?;
        } else {
            verify_server_cert_signed_by_trust_anchor(
                &parsed,
                &self.roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        }
        if self.checks_name && !matches_common_name(server, name) {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, server, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        server: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, server, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
