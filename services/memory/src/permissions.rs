//! The checks that the requests to read decisions and observations share.

use crewbus_protocol::{Code, Name, Refusal};

use crate::Context;

/// Refuses an isolated judge, which must see nothing of how the work was done.
pub(crate) fn require_may_read(cx: &Context) -> Result<(), Refusal> {
    if cx.crew.is_isolated(cx.caller_name()) {
        return Err(Code::Forbidden.because("a judge sees only a submission and its criteria"));
    }
    Ok(())
}

/// Refuses a filter that names an unknown agent, so that a misspelled name does not look like an empty result.
pub(crate) fn require_known_if_given(agent: Option<&Name>, cx: &Context) -> Result<(), Refusal> {
    match agent {
        Some(agent) => cx.crew.require_known(agent),
        None => Ok(()),
    }
}
