//! `crewbus eval`.

mod report;

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Label, Refusal,
    eval::{Cancel, CaseResult, Latest, ListResults, Run, ShowRun, Start},
    pluralize,
    prompts::{ShowHistory, VersionRef},
    registry::ShowDefinition,
    runner::ListProviders,
};
use indicatif::{ProgressBar, ProgressDrawTarget};
use serde::Serialize;
use serde_json::json;

pub use self::report::describe;
use crate::{
    import::{
        definitions::{files, recorded_path},
        suites::{self, Overrides, Suite},
    },
    output::{self, warn},
    session::{Intent, Session},
};

const GLANCE: Duration = Duration::from_millis(500);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run suites, ours or promptfoo's; it exits 3 unless each passes the gate
    Run {
        /// Files, or folders of them
        #[arg(default_value = "promptfooconfig.yaml", value_name = "PATH")]
        paths: Vec<PathBuf>,
        #[command(flatten)]
        overrides: Overrides,
        /// Write the results as JUnit XML
        #[arg(long, value_name = "FILE")]
        junit: Option<PathBuf>,
    },
    /// Test a judge on labelled examples; until it passes, it cannot gate
    Calibrate {
        /// NAME or NAME:MODEL
        provider: String,
        examples: PathBuf,
    },
    /// List each suite's last run, and each judge's calibration
    List,
    /// Show a run and its results
    Show { run_id: u64 },
    /// End a run
    Cancel { run_id: u64 },
}

#[derive(Serialize)]
pub struct Outcome {
    #[serde(flatten)]
    pub run: Run,
    pub results: Vec<CaseResult>,
    /// The agent's features that no case tested.
    pub uncovered: Vec<Label>,
}

async fn outcome(run: Run, client: &Client) -> Result<Outcome, Refusal> {
    let results = client.list_all(|cursor| ListResults { run_id: run.run_id, cursor }).await?;
    let features = match run.tested.clone() {
        Some(name) => client.call(&ShowDefinition { name, revision: None }).await?.revision.definition.features,
        None => Vec::new(),
    };
    let uncovered =
        features.into_iter().map(|feature| feature.feature_id).filter(|id| !run.features.contains_key(id)).collect();
    Ok(Outcome { run, results, uncovered })
}

async fn perform(start: &Start, client: &Client, session: &Session) -> Result<Outcome> {
    let mut run = client.call(start).await?.run;
    let target = if session.json { ProgressDrawTarget::hidden() } else { ProgressDrawTarget::stderr() };
    let (bar, show) = (ProgressBar::with_draw_target(Some(run.cases as u64), target), ShowRun { run_id: run.run_id });
    let interrupted = tokio::signal::ctrl_c();
    tokio::pin!(interrupted);
    while run.ended_at.is_none() {
        run = tokio::select! {
            shown = client.wait(&show, GLANCE) => shown?.run,
            _ = &mut interrupted => client.call(&Cancel { run_id: run.run_id }).await?.run,
        };
        bar.set_position(run.finished_cases() as u64);
    }
    bar.finish_and_clear();
    ensure!(run.verdict != "it was canceled", "run {} was canceled", run.run_id);
    Ok(outcome(run, client).await?)
}

/// A provider that is not here is the file's own affair, and no failure.
async fn skip_absent(suite: &mut Suite, client: &Client) -> Result<()> {
    let known = client.call(&ListProviders {}).await?.providers;
    for case in suite.cases.iter_mut().filter(|case| case.skip.is_none()) {
        let name = case.provider.split(':').next().unwrap_or_default();
        case.skip = match known.iter().find(|known| known.name == name) {
            None => Some(format!("there is no provider {name}; see --provider")),
            Some(known) if known.status == "key_missing" => Some(format!("{name}: {}", known.detail)),
            Some(_) => None,
        };
    }
    Ok(())
}

/// Runs a suite on a prompt's version: this one, or else the latest of the prompt that it names.
pub async fn run_suite(
    mut suite: Suite,
    path: &Path,
    mut prompt: Option<VersionRef>,
    client: &Client,
    session: &Session,
) -> Result<Outcome> {
    suite.warnings.iter().for_each(|warning| warn(format!("{}: {warning}", path.display())));
    let mut name = suite.name.take().unwrap_or_else(|| recorded_path(path));
    match (&prompt, &suite.prompt_id) {
        (Some(given), own) if own.as_ref() != Some(&given.prompt_id) => name = format!("{name} on {}", given.prompt_id),
        (None, Some(id)) => {
            prompt = client
                .call(&ShowHistory { prompt_id: id.clone() })
                .await?
                .versions
                .last()
                .map(|latest| latest.reference())
        }
        _ => {}
    }
    let (mut revision, mut usual) = (None, None);
    if let Some(name) = suite.agent_id.clone() {
        let shown = client.call(&ShowDefinition { name, revision: None }).await?.revision;
        let (provider, model) = (shown.definition.provider, shown.definition.model);
        (revision, usual) =
            (Some(shown.revision), provider.map(|name| model.map_or(name.clone(), |model| format!("{name}:{model}"))));
    }
    for case in suite.cases.iter_mut().filter(|case| case.provider.is_empty() && case.skip.is_none()) {
        case.provider = usual
            .clone()
            .with_context(|| format!("{} names no provider; add one, or use --provider", path.display()))?;
    }
    if suite.is_foreign {
        skip_absent(&mut suite, client).await?;
    }
    let start = Start {
        suite: name,
        file: Some(recorded_path(path)),
        agent_id: suite.agent_id,
        revision,
        prompt,
        calibrates: None,
        cases: suite.cases,
    };
    perform(&start, client, session).await
}

/// Shows the result, and gives the exit code.
pub fn conclude(
    mut result: serde_json::Value,
    text: String,
    objection: Option<String>,
    session: &Session,
) -> Result<u8> {
    let refusal = objection.map(|why| Code::GateFailed.because(why));
    if session.json {
        result["ok"] = refusal.is_none().into();
        refusal.iter().for_each(|refusal| result["error"] = json!(refusal));
    }
    output::print(&if session.json { result.to_string() } else { text })?;
    Ok(refusal.map_or(0, |refusal| refusal.code.exit_code()))
}

fn conclude_runs(all: &[Outcome], session: &Session) -> Result<u8> {
    let failed =
        all.iter().find(|one| !one.run.gate_passed).map(|one| format!("{}: {}", one.run.suite, one.run.verdict));
    conclude(json!({ "runs": all }), Vec::from_iter(all.iter().map(describe)).join("\n\n"), failed, session)
}

async fn run_all(paths: &[PathBuf], overrides: &Overrides, session: &Session) -> Result<Vec<Outcome>> {
    let (mut found, mut outcomes) = (Vec::new(), Vec::new());
    for (path, is_named) in files(paths, &["yml", "yaml", "json"])? {
        let suite = suites::read(&path, overrides)?;
        ensure!(
            suite.is_some() || !is_named,
            "{} is no suite: ours has `cases`, and promptfoo's `prompts` and `providers`",
            path.display()
        );
        found.extend(suite.map(|suite| (suite, path)));
    }
    ensure!(!found.is_empty(), "there is no suite in {}", pluralize(paths.len(), "folder"));
    let client = session.connect(Intent::Change).await?;
    for (suite, path) in found {
        outcomes.push(run_suite(suite, &path, None, &client, session).await?);
    }
    Ok(outcomes)
}

pub async fn run(command: Command, session: &Session) -> Result<u8> {
    match command {
        Command::Run { paths, overrides, junit } => {
            let outcomes = run_all(&paths, &overrides, session).await?;
            if let Some(file) = junit {
                std::fs::write(&file, report::junit(&outcomes)?)
                    .with_context(|| format!("cannot write {}", file.display()))?;
            }
            return conclude_runs(&outcomes, session);
        }
        Command::Calibrate { provider, examples } => {
            let cases = suites::examples(&examples, &provider)?;
            let start = Start {
                suite: format!("calibration of {provider}"),
                calibrates: Some(provider),
                cases,
                ..Start::default()
            };
            return conclude_runs(&[perform(&start, &session.connect(Intent::Change).await?, session).await?], session);
        }
        Command::List => session.show(&session.connect(Intent::Read).await?.call(&Latest {}).await?, report::overview),
        Command::Show { run_id } => {
            let client = session.connect(Intent::Read).await?;
            session.show(&outcome(client.call(&ShowRun { run_id }).await?.run, &client).await?, describe)
        }
        Command::Cancel { run_id } => {
            let reply = session.connect(Intent::Change).await?.call(&Cancel { run_id }).await?;
            session
                .show(&reply, |reply| format!("Run {run_id} is over: {}.", output::sanitize_line(&reply.run.verdict)))
        }
    }
    .map(|()| 0)
}
