//! The path by which two commands still reach `crewbus_server::tls::install_crypto_provider`.

pub mod tls {
    pub use crewbus_server::tls::install_crypto_provider as install_provider;
}
