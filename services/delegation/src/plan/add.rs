//! Adds tasks, either one at a time or as an imported graph.

use std::collections::BTreeSet;

use crewbus_protocol::{
    AssumptionId, Code, Refusal, Repository, Role,
    definition::Permission,
    delegation::{Add, Import, Imported, ImportedTask},
    limits,
    liveness::Autonomy,
    sha256,
    task::{NO_CHECK, Task, TaskState},
};
use crewbus_replica::Reply;
use serde_json::json;

use super::{
    draft::{Draft, new_task},
    repository::set_target,
};
use crate::{
    Context, Decided,
    common::{permissions::require_may_block, replies::task_reply_with_overlaps},
    state::{Entry, Tasks},
};

/// How many ids an import's reply lists under `busy`.
const MAX_BUSY_LISTED: usize = 100;
const PLAN_HASH_HEX_DIGITS: usize = 16;

impl Tasks {
    pub(crate) fn add(&self, request: &Add, cx: &mut Context) -> Decided {
        require_may_add(request, cx)?;
        require_no_chief_only_fields(request, cx)?;
        let own_count = self.index.count_by_delegator.count(cx.caller_name());
        let remedy = "cancel some, or let them finish";
        cx.require_within_quota(own_count, |quotas| quotas.tasks, "unfinished tasks", remedy)?;

        if let Some(parent_id) = &request.parent {
            let parent = self.require_unfinished(parent_id, &cx.archive, Code::TaskFinished)?;
            require_may_block(parent, cx)?;
        }
        // This is checked before the task has an id, so that naming the id that it will get is `not_found`.
        for blocker in &request.after {
            self.must_wait_for(blocker, cx)?;
        }

        let id = self.next_id(cx)?;
        let task = new_task(id.clone(), request.clone(), cx)?;
        self.link_and_record(vec![Draft { task, plan_hash: None }], cx)?;
        task_reply_with_overlaps(&id)
    }

    /// An existing task is updated only if its description in the plan has changed. So the Chief's own edits survive
    /// another import of the same plan.
    pub(crate) fn import(&self, request: &Import, cx: &mut Context) -> Decided {
        self.require_plan_has_repository(request)?;
        let mut seen_ids = BTreeSet::new();
        let mut drafts = Vec::new();
        let mut result = Imported::default();

        for imported in &request.tasks {
            let id = &imported.id;
            let is_first = seen_ids.insert(id);
            if !is_first {
                return Err(Refusal::invalid("id", format!("{id} appears twice")));
            }

            let repository = imported.task.repository.as_ref();
            if let Some(repository) = repository {
                self.require_id_not_used_elsewhere(id, repository, cx)?;
            }

            let outdated = self.live.get(id).filter(|entry| request.update && has_changed_in_plan(entry, imported));
            match outdated {
                Some(entry) if entry.grant().is_some() => {
                    if result.busy.len() < MAX_BUSY_LISTED {
                        result.busy.push(id.clone());
                    }
                    continue;
                }
                Some(_) => result.updated += 1,
                None if self.exists(id, cx)? => continue,
                None => result.imported += 1,
            }
            let plan_hash = request.update.then(|| hash_description(imported, repository));
            drafts.push(Draft { task: self.task_from_import(imported, cx)?, plan_hash });
        }

        result.skipped = request.tasks.len() - drafts.len();
        self.link_and_record(drafts, cx)?;
        Reply::success(&result).into()
    }

    fn task_from_import(&self, imported: &ImportedTask, cx: &Context) -> Result<Task, Refusal> {
        let id = &imported.id;
        let mut task = new_task(id.clone(), imported.task.clone(), cx)?;
        task.deferred = imported.deferred;
        task.parents.extend_from_slice(&imported.parents);

        if let Some(Entry { task: old, .. }) = self.live.get(id) {
            if old.parents != task.parents {
                return Err(Refusal::invalid(
                    "parent",
                    format!("{id} cannot move to another parent; give it a new id"),
                ));
            }
            // A task stays with the repository and the branch that it was added for.
            if let Some(target) = old.target() {
                set_target(&mut task, target);
            }
        }
        Ok(task)
    }

    /// Links the drafts to each other and to the existing tasks, and records them.
    fn link_and_record(&self, mut drafts: Vec<Draft>, cx: &mut Context) -> Result<(), Refusal> {
        self.require_room_for(&drafts)?;
        self.assign_repositories(&mut drafts, cx)?;
        let mut blockers = self.proposed_blockers(&drafts, cx)?;
        if self.could_close_cycle(&drafts) {
            self.require_no_cycle(&blockers)?;
        }

        // The new tasks are recorded first, because an updated task may wait for them.
        drafts.sort_by_key(|draft| self.live.contains_key(&draft.task.id));
        for mut draft in drafts {
            let task = &mut draft.task;
            task.waits_for = blockers.remove(&task.id).unwrap_or_default();
            task.held_by = self.assumptions_that_hold(task);
            self.set_provenance(task, cx)?;
            if task.must_wait() {
                task.state = TaskState::Blocked;
            }
            self.record_draft(draft, cx);
        }
        Ok(())
    }

    fn require_room_for(&self, drafts: &[Draft]) -> Result<(), Refusal> {
        let limit = limits::MAX_UNFINISHED_TASKS;
        let new_count = drafts.iter().filter(|draft| !self.live.contains_key(&draft.task.id)).count();
        if self.live.len() + new_count > limit {
            let message = format!("a workspace holds at most {limit} unfinished tasks; finish or cancel some");
            return Err(Code::TooLarge.because(message));
        }
        Ok(())
    }

    /// One new task whose links all point in one direction cannot close a cycle. That spares nearly every `add` the
    /// search.
    fn could_close_cycle(&self, drafts: &[Draft]) -> bool {
        let [Draft { task, .. }] = drafts else { return true };
        let has_links_both_ways = !task.after.is_empty() && !task.parents.is_empty();
        let links_to_itself = task.after.contains(&task.id) || task.parents.contains(&task.id);
        has_links_both_ways || links_to_itself || self.live.contains_key(&task.id)
    }

    /// The failed assumptions that must stop a draft. One that the task has been released from does not stop it again.
    fn assumptions_that_hold(&self, draft: &Task) -> BTreeSet<AssumptionId> {
        let old = self.live.get(&draft.id).map(|entry| &entry.task);
        let was_released =
            |id: &AssumptionId| old.is_some_and(|old| old.assumes.contains(id) && !old.held_by.contains(id));
        draft.assumes.iter().filter(|id| self.assumption_holds_tasks(id) && !was_released(id)).cloned().collect()
    }
}

fn require_may_add(request: &Add, cx: &Context) -> Result<(), Refusal> {
    let caller = cx.caller_name();
    cx.crew.liveness(caller).require_working(caller)?;

    // A task for nobody in particular also makes others work, so it needs the same permission.
    if request.to.as_ref() != Some(caller) {
        return cx.require_permission(Permission::AssignTasks, "add a task for anyone but itself");
    }
    if cx.crew.autonomy(caller) == Autonomy::Restricted {
        return Err(Code::Forbidden.because(format!("the autonomy of {caller} is restricted, so it adds no task")));
    }
    Ok(())
}

/// Only the Chief may write a check's command, turn the check off, let a task change tests, or set a due date.
fn require_no_chief_only_fields(request: &Add, cx: &Context) -> Result<(), Refusal> {
    let turns_check_off = request.check.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(NO_CHECK));
    if (turns_check_off || request.check_command.is_some()) && !cx.caller_has_role(Role::Chief) {
        return Err(Code::Forbidden.because(
            "a check is a command, so only the Chief may write one; name one from [checks] in .crewbus/config.toml",
        ));
    }
    if request.changes_tests && !cx.caller_has_role(Role::Chief) {
        let message = "only the Chief may let a task change what existing tests expect; add it without that";
        return Err(Code::Forbidden.because(message).with_detail("field", "changes_tests"));
    }
    if request.due.is_some() && !cx.caller_has_role(Role::Chief) {
        return Err(Code::Forbidden.because("only the Chief sets a due date; use a TTL").with_detail("field", "due"));
    }
    Ok(())
}

/// Whether the plan now describes the task in another way, or gives it the repository that it lacked.
fn has_changed_in_plan(entry: &Entry, imported: &ImportedTask) -> bool {
    let repository = entry.task.repository.as_ref();
    if repository.is_none() && imported.task.repository.is_some() {
        return true;
    }
    // The plan was last applied either inside the task's repository or outside any.
    let is_last_description = |applied_in| entry.plan_hash == Some(hash_description(imported, applied_in));
    !is_last_description(repository) && !is_last_description(None)
}

fn hash_description(imported: &ImportedTask, repository: Option<&Repository>) -> String {
    // Applying the same plan from another branch or folder does not change its tasks.
    let task = Add { repository: repository.cloned(), base: None, repository_name: None, ..imported.task.clone() };
    let description = ImportedTask { task, ..imported.clone() };
    sha256(json!(description).to_string())[..PLAN_HASH_HEX_DIGITS].to_owned()
}
