//! What crewbus keeps on this machine, and how it reads the files that people write.

pub mod home;
pub mod input;
pub mod tokens;

pub fn host_name() -> String {
    nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned()
}
