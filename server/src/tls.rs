//! The bus's TLS certificates: the user's own, or ones from a private authority that is created on first use.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use crewbus_local::files::write_private;
use crewbus_protocol::address::{bare_host, is_loopback};
use rcgen::{BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair};

const CA_FILE: &str = "ca.pem";
const CA_KEY_FILE: &str = "ca-key.pem";
const SERVER_FILE: &str = "server.pem";

/// When to use TLS, and with which certificate.
#[derive(Default)]
pub enum TlsMode {
    /// Use a certificate from the private authority, unless every host is on loopback.
    #[default]
    OffLoopback,
    /// Use a certificate from the private authority, even on loopback.
    Always,
    /// Use the user's own certificate.
    Provided(Certificates),
}

/// The PEM files with which a server proves its identity.
pub struct Certificates {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// The authority that clients must be told to trust, if the system does not trust it already.
    pub ca: Option<PathBuf>,
}

/// Chooses the cryptography that `rustls` uses. Call it before serving or fetching anything over HTTPS.
pub fn install_crypto_provider() {
    #[allow(deprecated, reason = "the NATS client uses ring too, and the other provider takes minutes to build")]
    let provider = rustls::crypto::ring::default_provider();
    // This fails only if a provider is installed already.
    _ = provider.install_default();
}

impl TlsMode {
    /// The certificates with which to serve `hosts`, or `None` for no TLS. Any new files go in `directory`.
    pub(crate) fn certificates(&self, hosts: &[&str], directory: &Path) -> Result<Option<Certificates>> {
        let certificates = match self {
            Self::OffLoopback if hosts.iter().all(|host| is_loopback(host)) => return Ok(None),
            Self::OffLoopback | Self::Always => issue_certificate(hosts, directory)?,
            Self::Provided(files) => Certificates {
                certificate: canonical_path(&files.certificate)?,
                key: canonical_path(&files.key)?,
                ca: files.ca.as_deref().map(canonical_path).transpose()?,
            },
        };
        Ok(Some(certificates))
    }
}

fn canonical_path(path: &Path) -> Result<PathBuf> {
    path.canonicalize().with_context(|| format!("cannot read {}", path.display()))
}

/// Issues a new certificate each time, since the hosts may have changed.
fn issue_certificate(hosts: &[&str], directory: &Path) -> Result<Certificates> {
    let authority = load_or_create_authority(directory)?;

    let all_hosts = hosts.iter().chain(&["localhost", "127.0.0.1"]);
    let names: Vec<_> = all_hosts.map(|host| bare_host(host).to_owned()).collect();
    let mut params = CertificateParams::new(names).context("a host is neither a name nor an address")?;
    params.distinguished_name.push(DnType::CommonName, "crewbus");
    // A cluster's nodes are also each other's clients.
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    let key = KeyPair::generate()?;
    let certificate = params.signed_by(&key, &authority)?;

    // Both go in one file, so that a process which is starting cannot read an old certificate with a new key.
    let server_file = directory.join(SERVER_FILE);
    write_private(&server_file, &(certificate.pem() + &key.serialize_pem()))?;
    Ok(Certificates { certificate: server_file.clone(), key: server_file, ca: Some(directory.join(CA_FILE)) })
}

/// The authority is kept from one start to the next, so that clients go on trusting it.
fn load_or_create_authority(directory: &Path) -> Result<Issuer<'static, KeyPair>> {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, "crewbus private authority");
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));

    let certificate_file = directory.join(CA_FILE);
    let key_file = directory.join(CA_KEY_FILE);
    if !certificate_file.exists() || !key_file.exists() {
        let key = KeyPair::generate()?;
        write_private(&key_file, &key.serialize_pem())?;
        write_private(&certificate_file, &params.self_signed(&key)?.pem())?;
    }

    let key = KeyPair::from_pem(&fs::read_to_string(&key_file)?)?;
    Ok(Issuer::new(params, key))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_host_off_loopback_turns_tls_on() {
        let directory = tempfile::tempdir().unwrap();
        let has_tls = |hosts: &[&str]| TlsMode::default().certificates(hosts, directory.path()).unwrap().is_some();

        assert!(!has_tls(&["127.0.0.1", "localhost", "[::1]"]));
        assert!(has_tls(&["127.0.0.1", "bus.example"]));
        assert!(has_tls(&["192.0.2.1"]));
        assert!(has_tls(&["0.0.0.0"]));
    }
}
