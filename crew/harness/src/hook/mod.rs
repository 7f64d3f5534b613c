//! What `crewbus hook` needs in order to talk to any harness.
//!
//! A *hook* is a command that a harness runs at an event, such as before a tool call, with JSON on its standard input
//! and output. [`HookMode`] says why it was run. Usually it parses a [`HookRequest`], sends the [`HookEvent`] to the
//! session daemon, and prints the daemon's [`HookResponse`] in the harness's format.

mod event;
mod mode;
mod permission;
mod request;

pub use self::{
    event::{HookEvent, HookEventKind, HookResponse},
    mode::HookMode,
    permission::check_permission,
    request::HookRequest,
};
