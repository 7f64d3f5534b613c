//! `crewbus task plan --goal`: has a model split a goal into tasks, and writes them as a plan.
//!
//! The model is not trusted. Its plan cannot name a command to run, because we take only a few fields from its answer.
//! It cannot change an existing task either, because every id gets a random prefix.

use std::{collections::BTreeSet, fs::File, io::Write, path::Path};

use anyhow::{Context, Result, bail, ensure};
use crewbus_nats::Client;
use crewbus_protocol::runner::Ask;
use crewbus_providers::extract_json;
use petgraph::{algo::toposort, graphmap::DiGraphMap};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{commands::models::display::to_yaml, import::plan::PlanReader, output::warn};

const MAX_TRIES: usize = 3;
const MAX_TASKS: usize = 50;
const MODEL_TIMEOUT_MS: u64 = 300_000;
const SYSTEM_PROMPT: &str = "\
    Split the user's goal into a few tasks that different agents can do and have checked one by one. Reply with only \
    JSON: {\"tasks\": [{\"id\": a short word, \"title\": what to do, \"criteria\": when it is done, \"after\": the ids \
    of the tasks that it needs, \"files\": the paths that it changes, if you know them}]}.";

/// The model's answer. It is written out again as the plan's file.
#[derive(Serialize, Deserialize)]
struct DraftPlan {
    tasks: Vec<DraftTask>,
}

#[derive(Serialize, Deserialize)]
struct DraftTask {
    id: String,
    title: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    criteria: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    after: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    files: Vec<String>,
    #[serde(skip_deserializing)]
    context: String,
}

/// Asks `provider` for a plan until it gives a valid one, and writes that to a new file.
pub async fn write_plan(goal: &str, provider: &str, file: &Path, client: &Client) -> Result<()> {
    ensure!(!file.exists(), "{} exists; name a new file for the plan", file.display());
    let id_prefix = format!("g{:.5}", uuid::Uuid::new_v4().simple().to_string());
    let mut request = Ask {
        provider: provider.to_owned(),
        prompt: goal.to_owned(),
        system: Some(SYSTEM_PROMPT.to_owned()),
        kind: "plan".parse().ok(),
        timeout_ms: Some(MODEL_TIMEOUT_MS),
        ..Ask::default()
    };

    for _ in 0..MAX_TRIES {
        let answer = client.wait(&request, request.reply_timeout()).await?;
        let problem = match plan_from_answer(&answer.content, goal, &id_prefix).await {
            Ok(yaml) => return write_new_file(file, &yaml),
            Err(error) => format!("{error:#}"),
        };
        warn(format!("{provider}'s plan is refused: {problem}"));

        // The next try continues the same conversation.
        request.prompt = format!("That plan is refused: {}. Give the whole plan again.", json!(problem));
        request.session_id = Some(answer.session_id);
    }
    bail!("{provider} gave no valid plan in {MAX_TRIES} tries, so no task was added")
}

/// Checks the model's answer, and returns it as the YAML of a plan.
async fn plan_from_answer(answer: &str, goal: &str, id_prefix: &str) -> Result<String> {
    let json = extract_json(answer).context("it has no JSON")?;
    let mut draft: DraftPlan = serde_json::from_value(json)?;
    ensure!((1..=MAX_TASKS).contains(&draft.tasks.len()), "a plan has from 1 to {MAX_TASKS} tasks");
    check_dependencies(&draft.tasks)?;

    for task in &mut draft.tasks {
        ensure!(!task.title.trim().is_empty(), "{} has no title", task.id);
        task.id = format!("{id_prefix}-{}", task.id);
        for blocker in &mut task.after {
            *blocker = format!("{id_prefix}-{blocker}");
        }
        task.context = format!("It is a step towards this goal: {goal}");
    }

    // Reading it back makes the checks that any plan gets.
    let yaml = to_yaml(&json!(draft))?;
    PlanReader::for_current_project().await?.read(&yaml, "the plan")?;
    Ok(yaml)
}

/// Refuses a task that waits for one outside the plan, or for itself through others.
fn check_dependencies(tasks: &[DraftTask]) -> Result<()> {
    let ids: BTreeSet<_> = tasks.iter().map(|task| &task.id).collect();
    let mut graph = DiGraphMap::<&str, ()>::new();
    for task in tasks {
        for blocker in &task.after {
            ensure!(ids.contains(blocker), "{} comes after {blocker}, which is not in the plan", task.id);
            graph.add_edge(blocker, &task.id, ());
        }
    }
    if let Err(cycle) = toposort(&graph, None) {
        bail!("{} waits for itself, in a circle", cycle.node_id());
    }
    Ok(())
}

fn write_new_file(path: &Path, text: &str) -> Result<()> {
    let written = File::create_new(path).and_then(|mut file| file.write_all(text.as_bytes()));
    written.with_context(|| format!("cannot write {}", path.display()))
}
