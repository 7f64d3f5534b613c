//! `crewbus task plan`: adds the tasks of a plan, or updates those that it added before.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use anyhow::Result;
use crewbus_local::input::error_at_line;
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Refusal,
    delegation::{Import, Imported},
    pluralize,
};
use crewbus_views::text::joined;
use serde_json::json;

use super::{add_and_edit::require_known_assumptions, goal};
use crate::{
    import::plan::{Plan, PlanReader},
    session::Session,
};

#[derive(clap::Args)]
pub struct PlanArgs {
    /// The plan's YAML file
    file: PathBuf,
    /// First have a model split this goal into tasks, and write its plan to FILE, which must not exist yet
    #[arg(long, value_name = "TEXT", requires = "with")]
    goal: Option<String>,
    /// The provider that writes the plan, as NAME or NAME:MODEL
    #[arg(long, value_name = "PROVIDER", requires = "goal")]
    with: Option<String>,
    /// Only write the file and add no task, so that you can read the plan first
    #[arg(long, requires = "goal")]
    draft: bool,
}

pub async fn run(args: PlanArgs, client: &Client, session: &Session) -> Result<()> {
    let file = &args.file;
    if let Some(goal) = &args.goal
        && let Some(provider) = &args.with
    {
        goal::write_plan(goal, provider, file, client).await?;
    }
    if args.draft {
        let next_step = format!("`crewbus task plan {}` adds its tasks.", file.display());
        return session.show(&json!({ "file": file }), |_| next_step);
    }

    let reply = apply(file, client).await?;
    session.show(&reply, describe_changes)
}

async fn apply(file: &Path, client: &Client) -> Result<Imported> {
    let reader = PlanReader::for_current_project().await?;
    let Plan { assumptions, tasks, task_lines } = reader.read_file(file)?;

    // An assumption that the plan does not define must already be on the bus.
    let mut undefined: BTreeSet<_> = tasks.iter().flat_map(|imported| &imported.task.assumes).collect();
    for assumption in &assumptions {
        undefined.remove(&assumption.id);
    }
    require_known_assumptions(undefined, client).await?;

    let request = Import { tasks, update: true };
    let reply = client.call(&request).await.map_err(|refusal| explain_refusal(refusal, file, &task_lines))?;
    for assumption in &assumptions {
        client.call(assumption).await?;
    }
    Ok(reply)
}

/// Adds the line of the task that the bus refused, or else says that the whole plan was refused.
fn explain_refusal(refusal: Refusal, file: &Path, task_lines: &[usize]) -> Refusal {
    // After `unavailable`, we do not know whether the plan was applied.
    if refusal.code == Code::Unavailable {
        return refusal;
    }
    let file = file.display().to_string();
    match refused_task_index(&refusal).and_then(|index| task_lines.get(index)) {
        Some(line) => error_at_line(&file, *line, refusal),
        None => Refusal { message: format!("nothing of {file} was applied: {refusal}"), ..refusal },
    }
}

/// The index in the field that a refusal names, which is written `tasks.3.title` or `tasks[3].title`.
fn refused_task_index(refusal: &Refusal) -> Option<usize> {
    let field = refusal.details.get("field")?.as_str()?;
    field.split(['.', '[', ']']).nth(1)?.parse().ok()
}

fn describe_changes(reply: &Imported) -> String {
    let added = pluralize(reply.imported, "task");
    let unchanged = reply.skipped - reply.busy.len();
    let mut text =
        format!("Added {added}, changed {} and left {unchanged}. `crewbus task graph` shows them.", reply.updated);
    if !reply.busy.is_empty() {
        text += &format!("\nNot changed while being worked on: {}. Apply it again later.", joined(&reply.busy));
    }
    text
}
