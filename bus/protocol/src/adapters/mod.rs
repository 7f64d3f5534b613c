//! The services that connect the crew to agents outside it, through other protocols.

pub mod a2a;
pub mod ofp;
