//! Finds a session's daemon and connects to it, or starts one.
//!
//! Each daemon has a random *key*, and two files in the home's `sessions` folder. `KEY.json` holds its [`SessionInfo`],
//! and only the user can read it. `KEY.lock` is locked for as long as the daemon lives.

mod connection;
mod session_info;

pub use self::{
    connection::{DaemonConnection, DaemonRequest, encode_message},
    session_info::{Credentials, DaemonAddress, SessionInfo, agent_token, inherited_identity, sessions_directory},
};
