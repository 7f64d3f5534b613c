//! `crewbus eval replay`, and the replay that is a prompt's gate.

use std::time::Duration;

use anyhow::Result;
use crewbus_protocol::{
    Code, Name, Refusal, format_duration, pluralize,
    prompts::{ReportReplayGate, Version},
    usage::Unit,
};
use crewbus_repo::Project;
use crewbus_views::text::joined;
use crewbus_worker::eval_replay::{self, Budget, FinishedReplay, Outcome, ReplayReport, Used, WorkerResult};
use serde_json::json;

use super::print_result;
use crate::{
    commands::models::{budget::parse_token_count, cost::parse_usd},
    import::suites::replay::{DEFAULT_TASK_COUNT, ReplayGate},
    logging::start_logging,
    output::{grid, optional, sanitize_line, table},
    session::Session,
};

#[derive(clap::Args)]
#[command(after_help = "\
Each task is done again from its own base, in a scratch slot, and is judged by the tests that were accepted then. \
Nothing is merged, and no task changes.

Example:
  crewbus eval replay --last 5 --budget 10 cheap strong")]
pub struct ReplayArgs {
    /// Workers under [workers] in the settings, or agents whose definitions name a harness
    #[arg(required = true, value_name = "WORKER")]
    workers: Vec<Name>,
    /// How many of the latest accepted tasks to replay
    #[arg(long, value_name = "N", default_value_t = DEFAULT_TASK_COUNT)]
    last: usize,
    /// Stop once the workers together have spent this many US dollars
    #[arg(long, value_name = "USD", value_parser = parse_usd)]
    budget: Option<f64>,
    /// Stop once the workers together have used this many tokens, such as 2m
    #[arg(long, value_name = "COUNT", value_parser = parse_token_count)]
    budget_tokens: Option<f64>,
}

/// Returns the exit code, which is 0 if every worker has been judged on every task that could be replayed.
pub async fn run(args: ReplayArgs, session: &Session) -> Result<u8> {
    let budget = Budget { usd: args.budget, tokens: args.budget_tokens };
    let options = eval_replay::Options { workers: args.workers, last: args.last, budget, tested_prompt: None };
    let FinishedReplay { report, slots } = run_replay(options, session).await?;
    let printed = print_result(json!(report), &describe(&report), why_incomplete(&report), session);
    slots.remove().await;
    printed
}

async fn run_replay(options: eval_replay::Options, session: &Session) -> Result<FinishedReplay> {
    start_logging();
    eval_replay::run(options, Project::require_current().await?, &session.connect_options()?).await
}

/// Runs the replay that is a version's gate.
pub async fn run_gate(gate: &ReplayGate, version: &Version, session: &Session) -> Result<ReplayReport> {
    let options = eval_replay::Options {
        workers: gate.workers.clone(),
        last: gate.last,
        budget: Budget { usd: gate.budget, tokens: gate.budget_tokens.map(|tokens| tokens as f64) },
        tested_prompt: Some(version.reference()),
    };
    let FinishedReplay { report, slots } = run_replay(options, session).await?;
    slots.remove().await;
    Ok(report)
}

/// What to tell the bus about a version's gate. A replay that is incomplete neither passes nor blocks the version.
pub fn gate_verdict(gate: &ReplayGate, version: &Version, report: &ReplayReport) -> Option<ReportReplayGate> {
    if why_incomplete(report).is_some() {
        return None;
    }
    let required_rate = gate.pass_rate.unwrap_or(version.rollback_threshold);
    let worst = report.workers.last()?;
    let tasks = pluralize(report.tasks.len(), "replayed task");
    Some(ReportReplayGate {
        prompt: version.reference(),
        file: version.eval_suite.clone()?,
        passed: worst.passed > 0 && worst.pass_rate()? >= required_rate,
        summary: format!("{} passed {} of {tasks}, and needs {}", worst.name, worst.passed, percent(required_rate)),
    })
}

fn why_incomplete(report: &ReplayReport) -> Option<Refusal> {
    if let Some(reason) = &report.stopped {
        return Some(reason.code.because(format!("the replay has ended early: {}", reason.message)));
    }
    if report.tasks.is_empty() {
        return Some(Code::GateFailed.because("no task could be replayed"));
    }
    let with_errors = report.workers.iter().find(|worker| worker.errors > 0)?;
    Some(Code::GateFailed.because(format!(
        "{} could not try {}",
        with_errors.name,
        pluralize(with_errors.errors, "task")
    )))
}

/// A table of tasks and one of workers, and then what should be known about them.
pub fn describe(report: &ReplayReport) -> String {
    let mut parts = Vec::new();
    if !report.tasks.is_empty() {
        parts.push(tasks_table(report));
        let header = ["WORKER", "MODEL", "PASSED", "RATE", "COST", "PER PASS", "TOKENS", "TIME"];
        parts.push(table(header, report.workers.iter().map(worker_row)));
    }
    let notes: Vec<_> = notes(report).into_iter().map(sanitize_line).collect();
    if !notes.is_empty() {
        parts.push(notes.join("\n"));
    }
    parts.join("\n\n")
}

fn tasks_table(report: &ReplayReport) -> String {
    let mut header = vec!["TASK".to_owned()];
    header.extend(report.workers.iter().map(|worker| worker.name.to_string()));
    header.push("TITLE".to_owned());

    let rows = report.tasks.iter().map(|task| {
        let mut row = vec![task.id.to_string()];
        for worker in &report.workers {
            let label = match worker.results.iter().find(|result| result.id == task.id).map(|result| result.outcome) {
                Some(Outcome::Passed) => "passed",
                Some(Outcome::Failed) => "failed",
                Some(Outcome::Error) => "error",
                None => "not run",
            };
            row.push(label.to_owned());
        }
        row.push(task.title.clone());
        row
    });
    grid(header, rows)
}

fn worker_row(worker: &WorkerResult) -> [String; 8] {
    let cost_per_pass =
        worker.used.whole_cost_usd().filter(|_| worker.passed > 0).map(|cost| cost / worker.passed as f64);
    [
        worker.name.to_string(),
        optional(worker.profile.model.as_ref()),
        format!("{} of {}", worker.passed, worker.passed + worker.failed),
        optional(worker.pass_rate().map(percent)),
        describe_cost(&worker.used),
        optional(cost_per_pass.map(|cost| Unit::Usd.format_amount(cost))),
        worker.used.tokens.total().to_string(),
        format_duration(Duration::from_millis(worker.running_ms)),
    ]
}

fn describe_cost(used: &Used) -> String {
    match used.cost_usd.map(|cost| Unit::Usd.format_amount(cost)) {
        Some(cost) if used.unpriced_tokens > 0 => format!("over {cost}"),
        Some(cost) if used.estimated_usd > 0.0 => format!("{cost} (estimate)"),
        Some(cost) => cost,
        None => "unknown".to_owned(),
    }
}

fn notes(report: &ReplayReport) -> Vec<String> {
    let mut notes = Vec::new();
    for skipped in &report.skipped {
        notes.push(format!("{} was skipped: {}.", skipped.id, skipped.reason.lines().next().unwrap_or_default()));
    }
    let easy_tasks = joined(report.tasks.iter().filter(|task| task.passes_without_change).map(|task| &task.id));
    if !easy_tasks.is_empty() {
        notes.push(format!(
            "The tests of {easy_tasks} pass without the change too, so any harmless change passes them."
        ));
    }
    if report.workers.iter().any(|worker| worker.failed + worker.errors > 0) {
        notes.push("With --json, each failure has its reason and the end of its output.".to_owned());
    }
    if let Some(refusal) = why_incomplete(report) {
        notes.push(format!("The results are incomplete, because {}.", refusal.message));
    }
    notes
}

fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}
