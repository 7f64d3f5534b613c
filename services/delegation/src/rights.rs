//! What an agent's definition lets it do with tasks.

use crewbus_protocol::{
    Code, Name, Refusal,
    definition::{Permission, Scope},
    delegation::Add,
    liveness::Autonomy,
    task::Task,
};
use crewbus_replica::Crew;

use crate::Cx;

pub(crate) fn require_reach(name: &Name, scope: Option<&Scope>, crew: &Crew) -> Result<(), Refusal> {
    if crew.rights(name).can_work_in(scope) {
        return Ok(());
    }
    let scope = scope.map_or("the tenant", Scope::as_str);
    Err(Code::Forbidden.because(format!("the task's scope is {scope}, which the definition of {name} does not reach")))
}

/// Refuses to give a task to an agent that could never claim it.
pub(crate) fn require_taker(to: &Name, scope: Option<&Scope>, crew: &Crew) -> Result<(), Refusal> {
    crew.require_known(to)?;
    crew.liveness(to).require_working(to)?;
    require_reach(to, scope, crew)
}

/// A new task's scope: the one that it names, or else its author's, or else its agent's.
pub(crate) fn scope_of(add: &Add, cx: &Cx) -> Result<Option<Scope>, Refusal> {
    let inherited =
        || [cx.caller_name()].into_iter().chain(&add.to).find_map(|name| cx.crew.rights(name).scope.clone());
    let scope = add.scope.clone().or_else(inherited);
    scope.iter().try_for_each(Scope::require_id)?;
    require_reach(cx.caller_name(), scope.as_ref(), cx.crew)?;
    add.to.iter().try_for_each(|to| require_taker(to, scope.as_ref(), cx.crew))?;
    Ok(scope)
}

/// A task for nobody in particular sets others to work too.
pub(crate) fn may_add(add: &Add, cx: &Cx) -> Result<(), Refusal> {
    let me = cx.caller_name();
    cx.crew.liveness(me).require_working(me)?;
    if add.to.as_ref() != Some(me) {
        return cx.require_permission(Permission::AssignTasks, "add a task for anyone but itself");
    }
    match cx.crew.autonomy(me) {
        Autonomy::Restricted => {
            Err(Code::Forbidden.because(format!("the autonomy of {me} is restricted, so it adds no task")))
        }
        _ => Ok(()),
    }
}

pub(crate) fn may_commit(task: &Task, cx: &Cx) -> Result<(), Refusal> {
    if task.read_only {
        return Err(Code::Forbidden.because(format!("{} asks for a report, and takes no commit", task.id)));
    }
    cx.require_permission(Permission::CommitToRepo, "submit a commit")
}
