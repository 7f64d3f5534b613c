//! `crewbus prompt deploy`: stages the prompts that have changed, and runs the eval suite of each new version.
//!
//! The bus puts a version into use when its suite passes. This command only starts the runs and reports the outcome.

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use anyhow::{Context, Result, ensure};
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Label,
    prompts::{Deploy, List, ShowHistory, Stage, Version},
};
use crewbus_worker::eval_replay::ReplayReport;
use serde_json::json;

use crate::{
    commands::models::{
        display::print_import_notes,
        eval::{
            self, OverrideArgs, replay,
            runs::{RunReport, run_suite},
        },
    },
    import::{
        files::from_stored_path,
        prompts,
        suites::{self, Overrides, Suite, replay::ReplayGate},
    },
    output::{optional, sanitize_line},
    session::{Intent, Session},
};

const VERDICT_POLL_INTERVAL: Duration = Duration::from_millis(20);
const MAX_VERDICT_POLLS: usize = 500;

#[derive(clap::Args)]
pub struct DeployArgs {
    /// Prompts' files, or folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Make a new version a candidate, which gets only this percentage of the calls until its results promote it
    #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u8).range(1..100))]
    share: Option<u8>,
    #[command(flatten)]
    overrides: OverrideArgs,
}

/// What a prompt's `eval_suite` file describes.
enum Gate {
    Suite(Suite),
    Replay(ReplayGate),
}

/// The reports of the gates that a deployment has run.
#[derive(Default)]
struct GateReports {
    runs: Vec<RunReport>,
    replays: Vec<ReplayReport>,
}

/// Returns the exit code.
pub async fn run(args: DeployArgs, session: &Session) -> Result<u8> {
    let overrides = Overrides::from(args.overrides);
    let found = prompts::read(&args.paths)?;
    print_import_notes(&found, session);
    ensure!(!found.items.is_empty(), "no file there has a prompt_id");

    // Find any mistake in a suite before anything is staged.
    for prompt in &found.items {
        if let Some(suite_file) = &prompt.eval_suite {
            read_gate(suite_file, &overrides)?;
        }
    }

    let client = session.connect(Intent::Change).await?;
    let mut versions = client.call(&Deploy { prompts: found.items, share: args.share }).await?.versions;
    let mut reports = GateReports::default();
    for version in &mut versions {
        let needs_evals = matches!(version.stage, Stage::Staged | Stage::Blocked);
        let Some(suite_file) = version.eval_suite.as_ref().filter(|_| needs_evals) else { continue };
        match read_gate(suite_file, &overrides)? {
            Gate::Suite(suite) => {
                let path = from_stored_path(suite_file);
                let report = run_suite(suite, &path, Some(version.reference()), &client, session).await?;
                *version = wait_for_verdict(version, report.run.run_id, &client).await?;
                reports.runs.push(report);
            }
            Gate::Replay(gate) => {
                let report = replay::run_gate(&gate, version, session).await?;
                if let Some(verdict) = replay::gate_verdict(&gate, version, &report) {
                    let mut history = client.call(&verdict).await?.versions.into_iter();
                    *version =
                        history.find(|judged| judged.version == version.version).context("its version is gone")?;
                }
                reports.replays.push(report);
            }
        }
    }

    let bases = base_prompts(&versions, &client).await?;
    print_result(&versions, &reports, &bases, session)
}

fn read_gate(stored_path: &str, overrides: &Overrides) -> Result<Gate> {
    let path = from_stored_path(stored_path);
    if let Some(suite) = suites::read(&path, overrides)? {
        return Ok(Gate::Suite(suite));
    }
    let gate = suites::replay::read(&path)?.with_context(|| format!("{stored_path} is not an eval suite"))?;
    Ok(Gate::Replay(gate))
}

/// Returns the version once it shows the verdict of this run. That reaches the `prompts` service just after the run ends.
async fn wait_for_verdict(staged: &Version, run_id: u64, client: &Client) -> Result<Version> {
    let request = ShowHistory { prompt_id: staged.prompt_id.clone() };
    for _ in 0..MAX_VERDICT_POLLS {
        for version in client.call(&request).await?.versions {
            let has_verdict = version.gate.as_ref().is_some_and(|gate| gate.run_id >= run_id);
            if version.version == staged.version && has_verdict {
                return Ok(version);
            }
        }
        tokio::time::sleep(VERDICT_POLL_INTERVAL).await;
    }
    let message = "the verdict has not reached the prompts service yet; see `crewbus prompt history`";
    Err(Code::Unavailable.because(message).into())
}

/// The prompts on which any of the deployed versions, or any live version, is built.
async fn base_prompts(deployed: &[Version], client: &Client) -> Result<BTreeSet<Label>> {
    let prompts = client.list_all(|cursor| List { cursor }).await?;
    let live = prompts.iter().filter_map(|prompt| prompt.live.as_ref());
    let bases = deployed.iter().chain(live).filter_map(|version| version.base.as_ref());
    Ok(bases.map(|base| base.prompt_id.clone()).collect())
}

/// Returns the exit code, which is 0 only if every version is in use.
fn print_result(versions: &[Version], reports: &GateReports, bases: &BTreeSet<Label>, session: &Session) -> Result<u8> {
    let mut lines: Vec<_> = reports.runs.iter().map(|report| eval::view::report(report) + "\n").collect();
    lines.extend(reports.replays.iter().map(|report| replay::describe(report) + "\n"));
    let mut first_failure = None;
    for version in versions {
        let status = VersionStatus::of(version, bases);
        let line = sanitize_line(format!("{} {}.", version.reference(), status.description));
        if !status.is_in_use && first_failure.is_none() {
            first_failure = Some(line.clone());
        }
        lines.push(line);
    }
    let result = json!({ "versions": versions, "runs": reports.runs, "replays": reports.replays });
    eval::print_gate_result(result, &lines.join("\n"), first_failure, session)
}

/// What has become of a deployed version.
struct VersionStatus {
    is_in_use: bool,
    /// The rest of a sentence that begins with the version's name.
    description: String,
}

impl VersionStatus {
    fn of(version: &Version, bases: &BTreeSet<Label>) -> Self {
        let in_use = |description: &str| Self { is_in_use: true, description: description.to_owned() };
        let unused = |description: &str| Self { is_in_use: false, description: description.to_owned() };
        let has_no_suite = version.eval_suite.is_none();
        match version.stage {
            Stage::Live => in_use("is live"),
            Stage::Candidate => in_use(&format!("gets {}% of the calls", optional(version.share))),
            Stage::Staged if has_no_suite && bases.contains(&version.prompt_id) => in_use("serves only as a base"),
            Stage::Staged if has_no_suite => unused("stays staged; give it an eval_suite"),
            Stage::Staged => unused("stays staged, since its gate has given no verdict"),
            stage => unused(&format!("is {stage}, and does not serve: {}", optional(version.reason.as_ref()))),
        }
    }
}
