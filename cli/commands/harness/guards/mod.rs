//! What an agent may not do without the Chief. These catch accidents: an agent that runs as the Chief's own user and
//! means harm can get round them.
//!
//! The hook reads a shell command before it runs. Beneath it, for what a script does and for agents with no hooks,
//! are git's own hooks and the check on `--chief`.

pub mod approval;
pub mod patch;
pub mod rules;
