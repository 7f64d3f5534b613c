//! The TLS flags that `up`, `serve` and `broker-config` share.

use std::path::PathBuf;

use crewbus_server::tls::{Certificates, TlsMode};

#[derive(clap::Args)]
pub struct TlsArgs {
    /// Use TLS on loopback too; on any other address it is always used
    #[arg(long)]
    tls: bool,
    /// A certificate chain of your own, in PEM [default: one from a private authority]
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The private key of that certificate
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The authority that signed that certificate, if the system does not trust it already
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_ca: Option<PathBuf>,
}

impl TlsArgs {
    pub fn into_mode(self) -> TlsMode {
        if let Some(certificate) = self.tls_cert
            && let Some(key) = self.tls_key
        {
            TlsMode::Provided(Certificates { certificate, key, ca: self.tls_ca })
        } else if self.tls {
            TlsMode::Always
        } else {
            TlsMode::OffLoopback
        }
    }
}
