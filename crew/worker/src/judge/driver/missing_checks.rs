//! Tells the bus which of the checks that tasks name do not exist. The bus cannot know, since it runs no git.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use crewbus_protocol::{
    Branch,
    delegation::{Board, ReportMissingChecks},
};

use super::stack::StackDriver;
use crate::judge::context::JudgeContext;

pub async fn report(context: &JudgeContext, board: &Board, stacks: &BTreeMap<Branch, StackDriver<'_>>) -> Result<()> {
    let primary = board.stacks.iter().find(|stack| stack.is_primary).map(|stack| &stack.id.base);
    let mut checks = BTreeSet::new();
    for check in &board.named_checks {
        if let Some(base) = check.base.as_ref().or(primary)
            && is_missing(context, &check.name, base, stacks.get(base)).await?
        {
            checks.insert(check.clone());
        }
    }
    if checks != board.missing_checks {
        context.call(&ReportMissingChecks { repository: context.worker.repository.clone(), checks }).await?;
    }
    Ok(())
}

/// A branch that does not exist is reported in its own way.
async fn is_missing(
    context: &JudgeContext,
    name: &str,
    base: &Branch,
    stack: Option<&StackDriver<'_>>,
) -> Result<bool> {
    let last_read = stack.and_then(|stack| stack.branch.as_ref());
    if last_read.is_some_and(|branch| branch.config.check_command(name).is_some()) {
        return Ok(false);
    }
    let project = context.project();
    let Some(tip) = project.read_branch(base).await? else { return Ok(false) };
    Ok(project.config_at(&tip.commit).await?.check_command(name).is_none())
}
