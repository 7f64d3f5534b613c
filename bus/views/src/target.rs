//! Narrows a view to one repository or branch.

use crewbus_protocol::{Branch, Target, delegation::StackSummary, task::Task};

/// A shorter text is not taken for the start of a repository's id.
const MIN_ID_PREFIX_CHARS: usize = 7;

/// The repository and the branch that a view is to show. The default one shows everything.
#[derive(Clone, Default)]
pub struct TargetFilter {
    /// A repository's name, its id, or the start of that.
    pub repository: Option<String>,
    pub branch: Option<Branch>,
}

impl TargetFilter {
    pub fn is_empty(&self) -> bool {
        self.repository.is_none() && self.branch.is_none()
    }

    /// What names no repository or no branch may be for any, and so is never left out on that account.
    pub fn includes(&self, target: Option<&Target>) -> bool {
        let Some(target) = target else { return true };
        let is_other_branch =
            self.branch.as_ref().zip(target.base.as_ref()).is_some_and(|(wanted, base)| wanted != base);
        !is_other_branch && self.repository.as_ref().is_none_or(|wanted| is_called(target, wanted))
    }
}

fn is_called(target: &Target, text: &str) -> bool {
    let id = target.repository.as_str();
    let has_name = target.repository_name.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(text));
    has_name || id == text || (text.len() >= MIN_ID_PREFIX_CHARS && id.starts_with(text))
}

/// A task's repository and branch. One that names no branch is for that which its repository's crew was started on.
pub fn target_of(task: &Task, stacks: &[StackSummary]) -> Option<Target> {
    let target = task.target()?;
    let primary = stacks.iter().find(|stack| stack.is_primary && stack.id.repository == target.repository);
    Some(Target {
        base: target.base.or_else(|| primary.map(|stack| stack.id.base.clone())),
        repository_name: primary.and_then(|stack| stack.repository_name.clone()).or(target.repository_name),
        repository: target.repository,
    })
}
