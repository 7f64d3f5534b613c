//! What crewbus keeps on this machine, and how it reads the files that people write.

pub mod home;
pub mod input;
