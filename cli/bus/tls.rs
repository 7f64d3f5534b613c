//! Certificates: the user's own, or ones from a private authority that is made on first use.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use crewbus_local::files::write_private;
use crewbus_nats::{bare_host, is_loopback};
use rcgen::{BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair};

pub const CA_FILE: &str = "ca.pem";

#[derive(Clone, Default, clap::Args)]
#[group(id = "tls-options")]
pub struct Args {
    /// Use TLS on loopback too; off loopback it is always used
    #[arg(long)]
    tls: bool,
    /// A certificate chain of your own, in PEM [default: one from a private authority]
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The authority that signed it, if the system does not trust that already
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_ca: Option<PathBuf>,
}

#[derive(Clone)]
pub struct Certificates {
    pub cert: PathBuf,
    pub key: PathBuf,
    pub ca: Option<PathBuf>,
}

/// HTTPS, whether served or fetched, needs this done first.
pub fn install_provider() {
    #[allow(deprecated, reason = "the NATS client uses ring too, and the other provider takes minutes to build")]
    let provider = rustls::crypto::ring::default_provider();
    _ = provider.install_default();
}

impl Args {
    /// What to serve `hosts` with, or `None` if they are all on loopback and nobody asked for TLS.
    pub fn certificates(&self, hosts: &[&str], directory: &Path) -> Result<Option<Certificates>> {
        let found = |path: &PathBuf| path.canonicalize().with_context(|| format!("cannot read {}", path.display()));
        if let (Some(cert), Some(key)) = (&self.tls_cert, &self.tls_key) {
            return Ok(Some(Certificates {
                cert: found(cert)?,
                key: found(key)?,
                ca: self.tls_ca.as_ref().map(found).transpose()?,
            }));
        }
        let is_needed = self.tls || !hosts.iter().all(|host| is_loopback(host));
        is_needed.then(|| issue(hosts, directory)).transpose()
    }
}

/// The authority is kept, so that clients go on trusting it. The certificate is made afresh, for the hosts of today.
fn issue(hosts: &[&str], directory: &Path) -> Result<Certificates> {
    let (ca, ca_key, server) = (directory.join(CA_FILE), directory.join("ca-key.pem"), directory.join("server.pem"));
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, "crewbus private authority");
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    if !ca.exists() || !ca_key.exists() {
        let key = KeyPair::generate()?;
        write_private(&ca_key, &key.serialize_pem())?;
        write_private(&ca, &authority.self_signed(&key)?.pem())?;
    }
    let issuer = Issuer::new(authority, KeyPair::from_pem(&std::fs::read_to_string(&ca_key)?)?);
    let names: Vec<_> =
        hosts.iter().chain(&["localhost", "127.0.0.1"]).map(|host| bare_host(host).to_owned()).collect();
    let (mut params, key) =
        (CertificateParams::new(names).context("a host is neither a name nor an address")?, KeyPair::generate()?);
    params.distinguished_name.push(DnType::CommonName, "crewbus");
    // A cluster's nodes are also each other's clients.
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    // One file, so that a process which starts just now cannot read the certificate of one key and another key.
    write_private(&server, &(params.signed_by(&key, &issuer)?.pem() + &key.serialize_pem()))?;
    Ok(Certificates { cert: server.clone(), key: server, ca: Some(ca) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_host_off_loopback_turns_tls_on() {
        let directory = tempfile::tempdir().unwrap();
        let has_tls = |hosts: &[&str]| Args::default().certificates(hosts, directory.path()).unwrap().is_some();
        assert!(!has_tls(&["127.0.0.1", "localhost", "[::1]"]));
        assert!(has_tls(&["127.0.0.1", "bus.example"]) && has_tls(&["192.0.2.1"]) && has_tls(&["0.0.0.0"]));
    }
}
