//! The node's own certificate, and a worker's trust in that alone.
//!
//! The key comes from the node's secret, so it is never stored and outlasts every restart. A worker
//! is given its hash, the *pin*, and so needs no authority, name or clock.

use std::sync::Arc;

use anyhow::Result;
use ocx_core::secret::Secret;
use ocx_fossil::tls::provider;
use ring::digest::{SHA256, digest};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::verify_tls13_signature;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::version::TLS13;
use rustls::{ClientConfig, DigitallySignedStruct, Error, ServerConfig, SignatureScheme};
use tokio_rustls::{TlsAcceptor, TlsConnector};

/// The name in the certificate, which nobody checks.
pub const NAME: &str = "ocx-node";
/// What stands before the seed of an Ed25519 key in PKCS #8.
const BEFORE_SEED: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

fn certificate(secret: &Secret) -> Result<(CertificateDer<'static>, PrivatePkcs8KeyDer<'static>)> {
    let key = PrivatePkcs8KeyDer::from([BEFORE_SEED, &secret.tls_seed()].concat());
    let pair = rcgen::KeyPair::from_pkcs8_der_and_sign_algo(&key, &rcgen::PKCS_ED25519)?;
    Ok((rcgen::CertificateParams::new([NAME.to_owned()])?.self_signed(&pair)?.into(), key))
}

fn pin_of(certificate: &CertificateDer<'_>) -> Result<String, Error> {
    let key = ParsedCertificate::try_from(certificate)?.subject_public_key_info();
    Ok(hex::encode(digest(&SHA256, &key)))
}

/// The SHA-256 of the node's public key.
pub fn pin(secret: &Secret) -> Result<String> {
    Ok(pin_of(&certificate(secret)?.0)?)
}

/// The node's side.
pub fn acceptor(secret: &Secret) -> Result<TlsAcceptor> {
    let (certificate, key) = certificate(secret)?;
    let builder = ServerConfig::builder_with_provider(provider()).with_protocol_versions(&[&TLS13]);
    let mut config =
        builder?.with_no_client_auth().with_single_cert(vec![certificate], key.into())?;
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config).into())
}

/// A worker's side.
pub fn connector(pin: String) -> Result<TlsConnector> {
    let builder = ClientConfig::builder_with_provider(provider()).with_protocol_versions(&[&TLS13]);
    let builder = builder?.dangerous().with_custom_certificate_verifier(Arc::new(Pinned(pin)));
    Ok(Arc::new(builder.with_no_client_auth()).into())
}

#[derive(Debug)]
struct Pinned(String);

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if pin_of(shown)? == self.0 {
            Ok(ServerCertVerified::assertion())
        } else {
            Err(Error::General("what answers there does not have the node's key".into()))
        }
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer<'_>,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(Error::General("a node speaks only TLS 1.3".into()))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let algorithms = provider().signature_verification_algorithms;
        verify_tls13_signature(message, shown, signature, &algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        provider().signature_verification_algorithms.supported_schemes()
    }
}
