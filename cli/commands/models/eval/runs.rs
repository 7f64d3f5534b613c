//! Starts an eval run on the bus, waits for it to end, and collects its results.

use std::{path::Path, pin::pin, time::Duration};

use anyhow::{Context, Result, ensure};
use crewbus_nats::Client;
use crewbus_protocol::{
    Label, Refusal,
    definition::Definition,
    eval::{Cancel, Case, CaseResult, ListResults, Run, ShowRun, Start},
    prompts::{ShowHistory, Version, VersionRef},
    registry::ShowDefinition,
    runner::ListProviders,
};
use indicatif::{ProgressBar, ProgressDrawTarget};
use serde::Serialize;

use crate::{
    import::{files::to_stored_path, suites::Suite},
    output::warn,
    session::Session,
};

/// How often the progress bar is updated.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);
/// The verdict that the `eval` service gives a run which is canceled.
const CANCELED_VERDICT: &str = "it was canceled";

/// A run, with the result of each of its cases.
#[derive(Serialize)]
pub struct RunReport {
    #[serde(flatten)]
    pub run: Run,
    pub results: Vec<CaseResult>,
    /// The features of the tested agent that no case tested.
    pub uncovered: Vec<Label>,
}

impl RunReport {
    pub async fn load(run: Run, client: &Client) -> Result<Self, Refusal> {
        let results = client.list_all(|cursor| ListResults { run_id: run.run_id, cursor }).await?;

        let mut uncovered = Vec::new();
        if let Some(name) = run.tested.clone() {
            let definition = client.call(&ShowDefinition { name, revision: None }).await?.revision.definition;
            let feature_ids = definition.features.into_iter().map(|feature| feature.feature_id);
            uncovered = feature_ids.filter(|id| !run.features.contains_key(id)).collect();
        }
        Ok(Self { run, results, uncovered })
    }
}

/// Runs the suite that was read from `path`.
///
/// It tests `prompt` if that is given, or else the latest version of the prompt that the suite names, if any.
pub async fn run_suite(
    suite: Suite,
    path: &Path,
    prompt: Option<VersionRef>,
    client: &Client,
    session: &Session,
) -> Result<RunReport> {
    for warning in &suite.warnings {
        warn(format!("{}: {warning}", path.display()));
    }
    let name = name_of_run(&suite, path, prompt.as_ref());
    let prompt = match (prompt, suite.prompt_id) {
        (None, Some(prompt_id)) => latest_version(prompt_id, client).await?,
        (given, _) => given,
    };
    let agent = match suite.agent_id.clone() {
        Some(name) => Some(client.call(&ShowDefinition { name, revision: None }).await?.revision),
        None => None,
    };

    let mut cases = suite.cases;
    let agent_provider = agent.as_ref().map(|agent| provider_of(&agent.definition));
    for case in cases.iter_mut().filter(|case| case.provider.is_empty() && case.skip.is_none()) {
        let no_provider = || format!("{} names no provider; add one, or use --provider", path.display());
        case.provider = agent_provider.clone().with_context(no_provider)?;
    }
    if suite.is_promptfoo {
        skip_unavailable_providers(&mut cases, client).await?;
    }

    let request = Start {
        suite: name,
        file: Some(to_stored_path(path)),
        agent_id: suite.agent_id,
        revision: agent.map(|agent| agent.revision),
        prompt,
        calibrates: None,
        cases,
    };
    start_and_wait(&request, client, session).await
}

/// A run is compared with the last one of the same name. So a suite that is run on another prompt than its own gets a
/// separate name for that prompt.
fn name_of_run(suite: &Suite, path: &Path, prompt: Option<&VersionRef>) -> String {
    let name = suite.name.clone().unwrap_or_else(|| to_stored_path(path));
    match prompt {
        Some(prompt) if suite.prompt_id.as_ref() != Some(&prompt.prompt_id) => {
            format!("{name} on {}", prompt.prompt_id)
        }
        _ => name,
    }
}

async fn latest_version(prompt_id: Label, client: &Client) -> Result<Option<VersionRef>> {
    let history = client.call(&ShowHistory { prompt_id }).await?;
    Ok(history.versions.last().map(Version::reference))
}

/// An agent's provider, as `NAME` or `NAME:MODEL`. The name is empty for the default provider.
fn provider_of(definition: &Definition) -> String {
    let provider = definition.provider.clone().unwrap_or_default();
    match &definition.model {
        Some(model) => format!("{provider}:{model}"),
        None => provider,
    }
}

/// Skips each case whose provider this bus does not have, or has no key for.
async fn skip_unavailable_providers(cases: &mut [Case], client: &Client) -> Result<()> {
    let providers = client.call(&ListProviders {}).await?.providers;
    for case in cases.iter_mut().filter(|case| case.skip.is_none()) {
        let name = case.provider.split(':').next().unwrap_or_default();
        case.skip = match providers.iter().find(|provider| provider.has_name(name)) {
            None => Some(format!("there is no provider {name}; see --provider")),
            Some(provider) if provider.status == "key_missing" => Some(format!("{name}: {}", provider.detail)),
            Some(_) => None,
        };
    }
    Ok(())
}

/// Starts a run, and shows its progress until it ends. Ctrl-C cancels it.
pub async fn start_and_wait(request: &Start, client: &Client, session: &Session) -> Result<RunReport> {
    let mut run = client.call(request).await?.run;
    let run_id = run.run_id;
    let target = if session.json { ProgressDrawTarget::hidden() } else { ProgressDrawTarget::stderr() };
    let progress = ProgressBar::with_draw_target(Some(run.cases as u64), target);

    let show = ShowRun { run_id };
    let mut interrupted = pin!(tokio::signal::ctrl_c());
    while run.ended_at.is_none() {
        run = tokio::select! {
            reply = client.wait(&show, PROGRESS_INTERVAL) => reply?.run,
            _ = &mut interrupted => client.call(&Cancel { run_id }).await?.run,
        };
        progress.set_position(run.finished_cases() as u64);
    }
    progress.finish_and_clear();

    ensure!(run.verdict != CANCELED_VERDICT, "run {run_id} was canceled");
    Ok(RunReport::load(run, client).await?)
}
