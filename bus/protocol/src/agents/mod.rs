//! Agents: who they are, what they may do, and how they are doing.

pub mod access;
pub mod asp;
pub mod capability;
pub mod definition;
pub mod liveness;
pub mod manifest;
pub mod registry;
pub mod role;
pub mod status;
