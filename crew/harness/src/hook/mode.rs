//! Tells apart the hook commands that this crate puts into a harness's settings.

use std::{ffi::OsString, path::PathBuf};

use crewbus_local::environment::variable;

use crate::{
    harnesses::Harness,
    launch::{LAUNCHED_FLAG, LAUNCHED_VARIABLE, PERMISSIONS_FLAG},
};

/// Why `crewbus hook` was run.
#[derive(Debug, PartialEq)]
pub enum HookMode {
    /// To pass an event to the bus.
    Relay,
    /// To allow or refuse a tool call, by the policy in this file.
    CheckPermission(PathBuf),
    /// This is the hook that `crewbus init` wrote, in a run that we launched with hooks of its own. Those handle the
    /// event, so this one does nothing.
    Duplicate,
}

impl HookMode {
    /// `arguments` has the words after `hook`.
    pub fn from_arguments(harness: Harness, arguments: &[OsString]) -> Self {
        match arguments {
            [.., flag, policy_file] if flag == PERMISSIONS_FLAG => Self::CheckPermission(policy_file.into()),
            [.., flag] if flag == LAUNCHED_FLAG => Self::Relay,
            _ if was_launched_by_crewbus(harness) => Self::Duplicate,
            _ => Self::Relay,
        }
    }
}

fn was_launched_by_crewbus(harness: Harness) -> bool {
    variable(LAUNCHED_VARIABLE).is_some_and(|id| id == harness.id())
}
