//! Has a model split a goal into a plan. Its plan can name no command, and can change no task that exists.

use std::{collections::BTreeSet, io::Write, path::Path};

use anyhow::{Context, Result, bail, ensure};
use crewbus_nats::Client;
use crewbus_protocol::runner::Ask;
use crewbus_providers::extract_json;
use petgraph::{algo::toposort, graphmap::DiGraphMap};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{commands::models::ask::ask, import::plan, output::warn};

const TRIES: usize = 3;
const TASKS: usize = 50;
const INSTRUCTIONS: &str = "Split the user's goal into a few tasks that different agents can do and have checked one by \
                            one. Reply with only JSON: {\"tasks\": [{\"id\": a short word, \"title\": what to do, \
                            \"criteria\": when it is done, \"after\": the ids of the tasks that it needs, \"files\": the \
                            paths that it changes, if you know them}]}.";

#[derive(Serialize, Deserialize)]
struct Draft {
    tasks: Vec<Step>,
}

#[derive(Serialize, Deserialize)]
struct Step {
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

/// The plan as YAML, with `prefix` before each id.
fn validate(answer: &str, goal: &str, prefix: &str) -> Result<String> {
    let mut draft: Draft = serde_json::from_value(extract_json(answer).context("it has no JSON")?)?;
    ensure!((1..=TASKS).contains(&draft.tasks.len()), "a plan has from 1 to {TASKS} tasks");
    let (ids, mut graph) =
        (BTreeSet::from_iter(draft.tasks.iter().map(|task| &task.id)), DiGraphMap::<&str, ()>::new());
    for (task, needed) in draft.tasks.iter().flat_map(|task| task.after.iter().map(move |id| (task, id))) {
        ensure!(ids.contains(needed), "{} comes after {needed}, which is not in the plan", task.id);
        graph.add_edge(needed, &task.id, ());
    }
    if let Err(cycle) = toposort(&graph, None) {
        bail!("{} waits for itself, in a circle", cycle.node_id());
    }
    for task in &mut draft.tasks {
        ensure!(!task.title.trim().is_empty(), "{} has no title", task.id);
        task.after.iter_mut().chain([&mut task.id]).for_each(|id| *id = format!("{prefix}-{id}"));
        task.context = format!("It is a step towards this goal: {goal}");
    }
    let text = serde_saphyr::to_string(&draft)?;
    plan::check(&text, "the plan").map(|()| text)
}

/// Writes a valid plan to a new file.
pub async fn draft(goal: &str, provider: &str, file: &Path, client: &Client) -> Result<()> {
    ensure!(!file.exists(), "{} exists; name a new file for the plan", file.display());
    let prefix = format!("g{:.5}", uuid::Uuid::new_v4().simple().to_string());
    let mut request = Ask {
        provider: provider.to_owned(),
        prompt: goal.to_owned(),
        system: Some(INSTRUCTIONS.to_owned()),
        kind: "plan".parse().ok(),
        timeout_ms: Some(300_000),
        ..Ask::default()
    };
    for _ in 0..TRIES {
        let answer = ask(client, &request).await?;
        match validate(&answer.content, goal, &prefix) {
            Ok(text) => {
                let written = std::fs::File::create_new(file).and_then(|mut new| new.write_all(text.as_bytes()));
                return written.with_context(|| format!("cannot write {}", file.display()));
            }
            Err(why) => {
                warn(format!("{provider}'s plan is refused: {why:#}"));
                (request.prompt, request.session_id) = (
                    format!("That plan is refused: {}. Give the whole plan again.", json!(format!("{why:#}"))),
                    Some(answer.session_id),
                );
            }
        }
    }
    bail!("{provider} gave no valid plan in {TRIES} tries, so no task was added")
}
