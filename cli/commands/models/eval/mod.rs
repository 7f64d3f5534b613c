//! `crewbus eval`: runs suites that test a model's answers, and calibrates the models that grade them.

mod junit;
pub mod replay;
pub mod runs;
pub mod view;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use crewbus_protocol::{
    Code, Refusal,
    eval::{Cancel, Latest, ShowRun, Start},
    pluralize,
};
use serde_json::{Value, json};

use self::runs::RunReport;
use crate::{
    import::{
        files::list_files,
        suites::{self, Overrides, examples},
    },
    output::{self, sanitize_line},
    session::{Intent, Session},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run eval suites, in crewbus's format or promptfoo's. It exits with code 3 unless every suite passes
    Run {
        /// Suites' files, or folders of them
        #[arg(default_value = "promptfooconfig.yaml", value_name = "PATH")]
        paths: Vec<PathBuf>,
        #[command(flatten)]
        overrides: OverrideArgs,
        /// Also write the results to this file, as JUnit XML
        #[arg(long, value_name = "FILE")]
        junit: Option<PathBuf>,
    },
    /// Give past accepted tasks to some workers again, and compare their pass rates and costs
    Replay(replay::ReplayArgs),
    /// Test a grading model on labelled examples. Until it passes, its grades cannot decide whether a suite passes
    Calibrate {
        /// The grading model's provider, as NAME or NAME:MODEL
        provider: String,
        /// A YAML or JSON file of answers, each labelled pass or fail
        examples: PathBuf,
    },
    /// List each suite's last run, and each grading model's calibration
    List,
    /// Show a run and its results
    Show {
        /// The run's number
        run_id: u64,
    },
    /// Stop a run that is under way
    Cancel {
        /// The run's number
        run_id: u64,
    },
}

/// The flags that replace a suite's providers. `prompt deploy` takes them too.
#[derive(clap::Args)]
pub struct OverrideArgs {
    /// Have this provider answer the cases instead of the suite's own, as NAME or NAME:MODEL
    #[arg(long)]
    provider: Option<String>,
    /// Have this provider grade the answers instead of the suite's own grading model
    #[arg(long, value_name = "PROVIDER")]
    judge: Option<String>,
}

impl From<OverrideArgs> for Overrides {
    fn from(OverrideArgs { provider, judge }: OverrideArgs) -> Self {
        Self { provider, judge }
    }
}

/// Returns the exit code.
pub async fn run(command: Command, session: &Session) -> Result<u8> {
    match command {
        Command::Run { paths, overrides, junit } => {
            let reports = run_suites(&paths, &overrides.into(), session).await?;
            if let Some(file) = junit {
                let xml = junit::to_xml(&reports)?;
                std::fs::write(&file, xml).with_context(|| format!("cannot write {}", file.display()))?;
            }
            return print_reports(&reports, session);
        }
        Command::Replay(args) => return replay::run(args, session).await,
        Command::Calibrate { provider, examples } => {
            let report = calibrate(provider, &examples, session).await?;
            return print_reports(&[report], session);
        }
        Command::List => {
            let overview = session.connect(Intent::Read).await?.call(&Latest {}).await?;
            session.show(&overview, view::overview)?;
        }
        Command::Show { run_id } => {
            let client = session.connect(Intent::Read).await?;
            let run = client.call(&ShowRun { run_id }).await?.run;
            let report = RunReport::load(run, &client).await?;
            session.show(&report, view::report)?;
        }
        Command::Cancel { run_id } => {
            let reply = session.connect(Intent::Change).await?.call(&Cancel { run_id }).await?;
            session.show(&reply, |reply| format!("Run {run_id} is over: {}.", sanitize_line(&reply.run.verdict)))?;
        }
    }
    Ok(0)
}

/// Reads every suite before it runs any, so that a mistake in one file costs no calls to a model.
async fn run_suites(paths: &[PathBuf], overrides: &Overrides, session: &Session) -> Result<Vec<RunReport>> {
    let mut found = Vec::new();
    for file in list_files(paths, &["yml", "yaml", "json"])? {
        match suites::read(&file.path, overrides)? {
            Some(suite) => found.push((file.path, suite)),
            None if file.is_named && suites::replay::read(&file.path)?.is_some() => bail!(
                "{} describes a replay, which `crewbus prompt deploy` runs as a gate; see `crewbus eval replay`",
                file.path.display()
            ),
            None if file.is_named => bail!(
                "{} is not an eval suite: ours has `cases`, and promptfoo's has `prompts` and `providers`",
                file.path.display()
            ),
            None => {}
        }
    }
    ensure!(!found.is_empty(), "there is no suite in {}", pluralize(paths.len(), "folder"));

    let client = session.connect(Intent::Change).await?;
    let mut reports = Vec::new();
    for (path, suite) in found {
        reports.push(runs::run_suite(suite, &path, None, &client, session).await?);
    }
    Ok(reports)
}

async fn calibrate(provider: String, examples_file: &Path, session: &Session) -> Result<RunReport> {
    let cases = examples::read(examples_file, &provider)?;
    let suite = format!("calibration of {provider}");
    let request = Start { suite, calibrates: Some(provider), cases, ..Start::default() };

    let client = session.connect(Intent::Change).await?;
    runs::start_and_wait(&request, &client, session).await
}

/// Returns the exit code.
fn print_reports(reports: &[RunReport], session: &Session) -> Result<u8> {
    let first_failed = reports.iter().find(|report| !report.run.gate_passed);
    let failure = first_failed.map(|report| format!("{}: {}", report.run.suite, report.run.verdict));
    let texts: Vec<_> = reports.iter().map(view::report).collect();
    print_gate_result(json!({ "runs": reports }), &texts.join("\n\n"), failure, session)
}

/// Prints a result as JSON or as `text`, and returns the exit code. `failure` says why the gate failed, if it did.
///
/// A failed gate is not returned as an error, because the whole result is still wanted.
pub fn print_gate_result(json: Value, text: &str, failure: Option<String>, session: &Session) -> Result<u8> {
    print_result(json, text, failure.map(|message| Code::GateFailed.because(message)), session)
}

/// Prints a result that is wanted even with a refusal, and returns the exit code. `text` must explain the refusal.
fn print_result(mut json: Value, text: &str, refusal: Option<Refusal>, session: &Session) -> Result<u8> {
    if session.json {
        json["ok"] = refusal.is_none().into();
        if let Some(refusal) = &refusal {
            json["error"] = json!(refusal);
        }
        output::print(&json.to_string())?;
    } else {
        output::print(text)?;
    }
    Ok(refusal.map_or(0, |refusal| refusal.code.exit_code()))
}
