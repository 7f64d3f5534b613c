//! Who may apply a definition. The Chief may apply any. An agent may only if that gives nobody more than it has itself.

use crewbus_protocol::{
    Code, Refusal, Role,
    definition::{Definition, MoneyBudget, Permission, Rights},
};
use crewbus_replica::Context;

use crate::state::{RegisteredAgent, Registry};

/// `existing` is the agent that the definition is for, if that is registered already.
pub(crate) fn require_may_define(
    existing: Option<&RegisteredAgent>,
    definition: &Definition,
    cx: &Context<Registry>,
) -> Result<(), Refusal> {
    if cx.caller_has_role(Role::Chief) {
        return Ok(());
    }
    let name = &definition.agent_id;
    match existing {
        None => require_may_create(definition, cx),
        Some(agent) if name == cx.caller_name() => {
            require_may_change_own(&agent.latest_revision().definition, definition, cx)
        }
        Some(_) => Err(needs_chief(&format!("only the Chief changes another agent's definition, and {name} exists"))),
    }
}

fn require_may_create(definition: &Definition, cx: &Context<Registry>) -> Result<(), Refusal> {
    cx.require_permission(Permission::CreateAgents, "register an agent")?;
    let caller = cx.caller_name();
    if is_within(&definition.rights(), cx.crew.rights(caller)) {
        return Ok(());
    }
    let name = &definition.agent_id;
    Err(needs_chief(&format!("{name} would have permissions, tools, a scope or a budget beyond those of {caller}")))
}

fn require_may_change_own(old: &Definition, new: &Definition, cx: &Context<Registry>) -> Result<(), Refusal> {
    let changes_skills = old.skills != new.skills;
    if changes_skills {
        cx.require_permission(Permission::EditSkills, "change its skills")?;
    }
    let changes_only_skills = changes_skills && *new == Definition { skills: new.skills.clone(), ..old.clone() };
    if !changes_only_skills {
        cx.require_permission(Permission::EditAgentFiles, "change its definition")?;
    }

    if !has_same_limits(old, new) {
        return Err(needs_chief("only the Chief changes an agent's rights, limits or schedule"));
    }
    Ok(())
}

fn needs_chief(problem: &str) -> Refusal {
    Code::Forbidden.because(format!("{problem}; ask with `crewbus escalate`"))
}

/// Whether the two agree in all that only the Chief may change. An agent may choose its own model.
fn has_same_limits(old: &Definition, new: &Definition) -> bool {
    let rights_without_model = |definition: &Definition| Rights { model: None, ..definition.rights() };
    rights_without_model(old) == rights_without_model(new)
        && old.calibration_profile == new.calibration_profile
        && old.schedule == new.schedule
        && old.interactive == new.interactive
        && old.eval_suite == new.eval_suite
}

/// Whether a new agent's permissions, tools, budget and scope are no more than its creator's.
fn is_within(new: &Rights, creator: &Rights) -> bool {
    new.permissions.granted().all(|permission| creator.permissions.has(permission))
        && new.tool_set.iter().all(|tool| creator.tool_set.contains(tool))
        && is_budget_within(new, creator)
        && is_scope_within(new, creator)
}

/// If the creator has a budget, the new one must be the same but for its cap, which may be lower.
fn is_budget_within(new: &Rights, creator: &Rights) -> bool {
    let Some(creators_budget) = &creator.budget else { return true };
    let Some(new_budget) = &new.budget else { return false };
    let with_creators_cap = MoneyBudget { cap_cents: creators_budget.cap_cents, ..new_budget.clone() };
    with_creators_cap == *creators_budget && new_budget.cap_cents <= creators_budget.cap_cents
}

fn is_scope_within(new: &Rights, creator: &Rights) -> bool {
    match &new.scope {
        Some(scope) => creator.can_work_in(Some(scope)),
        None => creator.scope.is_none() && (creator.targets.is_none() || creator.targets == new.targets),
    }
}
