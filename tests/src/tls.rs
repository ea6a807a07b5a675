//! Certificates for `localhost`: from a private authority, or self-signed.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::crypto::ring;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::host::{set_mode, succeed};

/// Makes an authority in `dir`, and a certificate of its signing that also names 127.0.0.1. Gives
/// the authority's certificate file and a server's configuration.
pub(crate) fn private_authority(dir: &Path) -> (PathBuf, Arc<ServerConfig>) {
    let authority = certify(dir, "ca", "-subj /CN=ca -addext basicConstraints=critical,CA:TRUE");
    let options = "-subj /CN=front -CA ca.pem -CAkey ca.key \
                   -addext subjectAltName=DNS:localhost,IP:127.0.0.1";
    (authority, serving(&certify(dir, "front", options)))
}

/// The same for one certificate that is both.
pub(crate) fn self_signed(dir: &Path, options: &str) -> (PathBuf, Arc<ServerConfig>) {
    let certificate = certify(dir, "front", &format!("-subj /CN=localhost {options}"));
    let config = serving(&certificate);
    (certificate, config)
}

fn certify(dir: &Path, name: &str, options: &str) -> PathBuf {
    let arguments = format!(
        "req -x509 -config /dev/null -days 2 -nodes -newkey ec \
         -pkeyopt ec_paramgen_curve:prime256v1 -keyout {name}.key -out {name}.pem {options}"
    );
    succeed(Command::new("openssl").args(arguments.split_whitespace()).current_dir(dir));
    let certificate = dir.join(format!("{name}.pem"));
    set_mode(&certificate, 0o644);
    certificate
}

fn serving(leaf: &Path) -> Arc<ServerConfig> {
    let chain = vec![CertificateDer::from_pem_file(leaf).unwrap()];
    let key = PrivateKeyDer::from_pem_file(leaf.with_extension("key")).unwrap();
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, which no test needs")]
    let config = ServerConfig::builder_with_provider(Arc::new(ring::default_provider()))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, key);
    Arc::new(config.unwrap())
}
