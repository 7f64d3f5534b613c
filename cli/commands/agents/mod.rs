//! Commands that define agents and give them access, inside and outside the crew.

pub mod a2a;
pub mod agent;
pub mod agent_view;
pub mod credential;
pub mod decisions;
pub mod definition;
pub mod governance;
pub mod memory;
pub mod ofp;
pub mod outside;
pub mod skill;
pub mod token;
