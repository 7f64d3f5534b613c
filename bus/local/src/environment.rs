//! Reads crewbus's environment variables.

use std::{fmt::Display, str::FromStr};

use crewbus_protocol::{Fence, Refusal, Workspace};

/// A variable's value. An empty one counts as unset.
pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}

/// A variable's value, parsed. A value that does not parse is an error that names the variable.
pub fn parse_variable<T: FromStr<Err: Display>>(name: &str) -> Result<Option<T>, Refusal> {
    let Some(text) = variable(name) else { return Ok(None) };
    let value = text.trim().parse().map_err(|problem| Refusal::invalid(name, problem))?;
    Ok(Some(value))
}

/// The workspace that `CREWBUS_WORKSPACE` names, or the default one.
pub fn workspace() -> Result<Workspace, Refusal> {
    Ok(parse_variable("CREWBUS_WORKSPACE")?.unwrap_or_default())
}

/// The fence in `CREWBUS_FENCE`, if it applies here.
///
/// `work` and `run` list in `CREWBUS_FENCE_FOR` the task or the resources that the fence belongs to. `is_wanted` is
/// asked about each, so that a task's fence is not sent with a request about something else.
pub fn inherited_fence(is_wanted: impl Fn(&str) -> bool) -> Result<Option<Fence>, Refusal> {
    let applies = variable("CREWBUS_FENCE_FOR").is_none_or(|subjects| subjects.lines().any(is_wanted));
    let fence = parse_variable("CREWBUS_FENCE")?.map(Fence);
    Ok(fence.filter(|_| applies))
}

/// Whether a worker or a judge started this process in its slot, directly or not.
pub fn is_in_slot() -> bool {
    variable("CREWBUS_SLOT").is_some()
}

/// Whether this process is part of a reviewer, a check or `setup`. In a slot, only an agent has an identity.
pub fn is_anonymous_in_slot() -> bool {
    is_in_slot() && variable("CREWBUS_AGENT").is_none() && variable("CREWBUS_TOKEN").is_none()
}
