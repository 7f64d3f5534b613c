//! What crewbus keeps on this machine, and how it reads the environment and the files that people write.

pub mod connection;
pub mod environment;
pub mod files;
pub mod home;
pub mod input;
pub mod on_demand;
pub mod time;
pub mod tokens;

use crewbus_protocol::{Code, Refusal};

pub fn host_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}

/// Any error as a refusal whose message includes all its causes. An error without a code of its own is `invalid`.
pub fn to_refusal(error: &anyhow::Error) -> Refusal {
    let refusal = error.downcast_ref::<Refusal>().cloned().unwrap_or_else(|| Code::Invalid.because(""));
    Refusal { message: format!("{error:#}"), ..refusal }
}
