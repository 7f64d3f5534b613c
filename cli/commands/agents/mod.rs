//! Commands that define agents and give them access, inside and outside the crew.

pub mod a2a;
pub mod agent;
pub mod credential;
pub mod decisions;
mod external_agent;
pub mod memory;
pub mod ofp;
pub mod skill;
pub mod token;
