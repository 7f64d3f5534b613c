//! What a harness may do when there is no person to ask.
//!
//! Each harness has its own language of permission rules, but none of them can say "allow this exact call next time":
//! some paths and commands are refused whatever the rules say. So a hook of ours decides instead, by one [`Policy`]
//! that is the same for all harnesses.

mod paths;
mod permission;
mod policy;
mod rules;
mod script;

pub use self::{
    permission::{Permission, Permissions, parse_refusal, refusal_message},
    policy::Policy,
};
