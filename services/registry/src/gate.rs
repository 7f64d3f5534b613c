//! The gate for an agent whose definition has an `eval_suite`.
//!
//! Such an agent keeps the tools that it was tested with until its evals pass again. That goes for a tool that is added,
//! for one that is removed, and for a new version of one that its tool set names without a version. Its evals must also
//! pass before it is enabled.
//!
//! Versions are held by a time, and not by a list. The `tools` service therefore knows that a version is untested from
//! the moment when it is published, without asking this service.

use crewbus_protocol::{
    Code, Name, Refusal, Role, Timestamp,
    definition::{Definition, Rights},
    registry::Event,
    service_message::AgentChange,
    tools::ToolRef,
};
use crewbus_replica::Context;

use crate::state::{RegisteredAgent, Registry};

/// What happens to the tools that a new definition no longer lists.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Removal {
    AfterEvals,
    AtOnce,
}

/// The differences between a definition's tool set and the tools that its agent can call.
#[derive(Default)]
pub(crate) struct StagedChanges {
    pub additions: Vec<ToolRef>,
    pub removals: Vec<ToolRef>,
}

/// The result of a run of an agent's evals.
pub(crate) struct EvalResult {
    pub revision: u32,
    pub passed: bool,
    pub started_at: Timestamp,
}

impl StagedChanges {
    /// The changes that have to wait, if an agent that can now call `current_tools` is given this definition.
    pub fn of(definition: &Definition, current_tools: &[ToolRef], removal: Removal) -> Self {
        if definition.eval_suite.is_none() {
            return Self::default();
        }
        let removals = match removal {
            Removal::AfterEvals => without(current_tools, &definition.tool_set),
            Removal::AtOnce => Vec::new(),
        };
        Self { additions: without(&definition.tool_set, current_tools), removals }
    }

    /// The rights that the definition gives while these changes wait.
    pub fn rights_meanwhile(&self, definition: &Definition) -> Rights {
        let mut tool_set = without(&definition.tool_set, &self.additions);
        tool_set.extend_from_slice(&self.removals);
        Rights { tool_set, ..definition.rights() }
    }
}

fn without(tools: &[ToolRef], excluded: &[ToolRef]) -> Vec<ToolRef> {
    tools.iter().filter(|tool| !excluded.contains(tool)).cloned().collect()
}

/// Begins to hold an agent's versions of tools if its definition has evals, and stops if it has none. `held_as_of` is
/// the time at which they are held so far.
pub(crate) fn update_version_hold(definition: &Definition, held_as_of: Option<Timestamp>, cx: &mut Context<Registry>) {
    let has_evals = definition.eval_suite.is_some();
    if has_evals != held_as_of.is_some() {
        hold_versions(&definition.agent_id, has_evals.then_some(cx.now.wall), cx);
    }
}

fn hold_versions(name: &Name, as_of: Option<Timestamp>, cx: &mut Context<Registry>) {
    cx.announce(name, AgentChange::ToolVersionsHeld(as_of));
    cx.record_private(name, Vec::new(), Event::AgentToolVersionsHeld { name: name.clone(), as_of });
}

pub(crate) fn requested_removal(revoke_now: bool, cx: &Context<Registry>) -> Result<Removal, Refusal> {
    if !revoke_now {
        return Ok(Removal::AfterEvals);
    }
    if !cx.caller_has_role(Role::Chief) {
        return Err(Code::Forbidden.because("only the Chief takes a tool away without evals"));
    }
    Ok(Removal::AtOnce)
}

/// Takes away the tools whose removal was waiting for the agent's evals. Its staged additions go on waiting.
pub(crate) fn revoke_staged_removals(agent: &RegisteredAgent, cx: &mut Context<Registry>) {
    let Some(definition) = agent.definition() else { return };
    if agent.staged_removals.is_empty() {
        return;
    }
    let name = &agent.name;
    let remaining = StagedChanges { additions: agent.staged_tools.clone(), removals: Vec::new() };
    cx.announce(name, AgentChange::RightsChanged(Box::new(remaining.rights_meanwhile(definition))));
    cx.record_for(name, Event::AgentToolsRevoked { name: name.clone(), tools: agent.staged_removals.clone() });
}

/// Refuses to enable a disabled agent that has evals, unless their latest run began after it was disabled, and passed.
pub(crate) fn require_evals_since_disabled(agent: &RegisteredAgent) -> Result<(), Refusal> {
    let Some(suite) = agent.definition().and_then(|definition| definition.eval_suite.as_ref()) else { return Ok(()) };
    if agent.has_passed_evals_in_this_state {
        return Ok(());
    }
    let name = &agent.name;
    let message = format!(
        "{name} stays disabled until its evals pass; `crewbus agent enable {name}` runs {suite}, and then enables it"
    );
    Err(Code::GateFailed.because(message).with_detail("eval_suite", suite))
}

impl Registry {
    /// Records the result if it is for the agent's latest revision. If it is a pass, the staged changes take effect.
    pub(crate) fn on_eval_result(&self, name: &Name, result: EvalResult, cx: &mut Context<Self>) {
        let EvalResult { revision, passed, started_at } = result;
        let Some(agent) = self.get(name) else { return };
        let Some(latest) = &agent.revision else { return };
        if latest.revision != revision || latest.definition.eval_suite.is_none() {
            return;
        }
        cx.record_private(name, Vec::new(), Event::AgentEvaluated { name: name.clone(), passed, started_at });
        if !passed {
            return;
        }

        // A version that was published while the run was under way has not been tested.
        if agent.tool_versions_as_of.is_none_or(|as_of| as_of < started_at) {
            hold_versions(name, Some(started_at), cx);
        }
        let is_tested = |tool: &ToolRef| self.tool_updates[tool.id()].published_at <= started_at;
        let has_tested_a_version = self.staged_versions(agent).iter().any(is_tested);
        if has_tested_a_version || !agent.staged_tools.is_empty() || !agent.staged_removals.is_empty() {
            cx.announce(name, AgentChange::RightsChanged(Box::new(latest.definition.rights())));
            cx.record_for(name, Event::AgentToolsPassed { name: name.clone() });
        }
    }

    /// The latest versions of the agent's tools that wait for its evals, each as `id@version`.
    pub(crate) fn staged_versions(&self, agent: &RegisteredAgent) -> Vec<ToolRef> {
        let Some(definition) = agent.definition() else { return Vec::new() };
        let Some(as_of) = agent.tool_versions_as_of else { return Vec::new() };

        let mut versions = Vec::new();
        for tool in &definition.tool_set {
            if tool.version().is_none()
                && !agent.staged_tools.contains(tool)
                && let Some(update) = self.tool_updates.get(tool.id())
                && update.published_at > as_of
            {
                versions.push(update.tool.clone());
            }
        }
        versions
    }
}
