//! `crewbus decisions`: records the judgements that agents make, marks them as right or wrong, and counts the marks.

use std::{cmp::Reverse, time::Duration};

use anyhow::Result;
use crewbus_local::time::{millis, parse_duration};
use crewbus_nats::Client;
use crewbus_protocol::{
    Label, Name,
    decision::{Decision, Decisions, ListDecisions, Mark, Measure, Measurement, RecordDecision, Verdict},
    shorten,
    usage::{Cost, Dimension, Spending},
};
use crewbus_views::text::ago;
use serde_json::json;

use crate::{
    commands::models::{
        cost::UsageArgs,
        stats::{DayRange, StatsArgs},
    },
    output::{optional, table},
    session::{Intent, Session},
};

const MAX_SUMMARY_CHARS: usize = 80;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Record a decision that you have made. Each attempt at a task is recorded as one automatically
    Record {
        /// What kind of decision it is, such as triage. Trust is measured separately for each kind
        kind: Label,
        /// What you decided
        summary: Option<String>,
        /// The prompt that you used, as ID@VERSION
        #[arg(long, value_name = "VERSION")]
        prompt_version: Option<String>,
        /// How long the decision took
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        latency: Option<Duration>,
        /// What went wrong, if the decision could not be made
        #[arg(long, value_name = "TEXT")]
        error: Option<String>,
        #[command(flatten)]
        usage: UsageArgs,
    },
    /// Mark a decision as right or wrong (Chief or judge only)
    Mark {
        /// The decision's id
        id: String,
        /// accepted if it was right, or corrected if it was wrong
        verdict: Verdict,
        /// The reason, which is recorded in the ledger
        #[arg(long, value_name = "TEXT")]
        note: Option<String>,
    },
    /// List the latest decisions
    List {
        /// Only this agent's
        #[arg(long, value_name = "NAME")]
        agent: Option<Name>,
        /// Only those of this kind
        #[arg(long)]
        kind: Option<Label>,
        /// Only those that have not been marked
        #[arg(long)]
        unmarked: bool,
        /// List at most this many
        #[arg(long, default_value_t = 50)]
        limit: usize,
    },
    /// Show corrections, errors, latency and cost, with the most corrected first
    #[command(after_help = "By default it shows the last 30 days, by agent and kind. \
                            --by takes day, agent, kind, model and prompt.")]
    Stats(StatsArgs),
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let intent = match command {
        Command::List { .. } | Command::Stats(_) => Intent::Read,
        _ => Intent::Change,
    };
    let client = session.connect(intent).await?;

    let reply = match command {
        Command::Record { kind, summary, prompt_version, latency, error, usage } => {
            let request = RecordDecision {
                kind,
                summary,
                usage: usage.token_usage(),
                model: usage.model,
                prompt_version,
                latency_ms: millis(latency),
                task_id: usage.task,
                error,
            };
            client.call(&request).await?
        }
        Command::Mark { id, verdict, note } => client.call(&Mark { id, verdict, note }).await?,
        Command::List { agent, kind, unmarked, limit } => {
            let request = ListDecisions { agent_id: agent, kind, unmarked, cursor: None };
            let decisions = list_up_to(limit, request, &client).await?;
            return session.show(&Decisions { decisions, cursor: None }, |reply| describe_decisions(&reply.decisions));
        }
        Command::Stats(args) => return stats(args, &client, session).await,
    };
    session.show(&reply, |reply| describe_decisions(std::slice::from_ref(&reply.decision)))
}

/// Reads pages until it has `limit` decisions, or there are no more.
async fn list_up_to(limit: usize, mut request: ListDecisions, client: &Client) -> Result<Vec<Decision>> {
    let mut decisions = Vec::new();
    loop {
        let page = client.call(&request).await?;
        decisions.extend(page.decisions);
        if page.cursor.is_none() || decisions.len() >= limit {
            decisions.truncate(limit);
            return Ok(decisions);
        }
        request.cursor = page.cursor;
    }
}

fn describe_decisions(decisions: &[Decision]) -> String {
    if decisions.is_empty() {
        return "No such decisions.".to_owned();
    }
    table(["ID", "WHEN", "AGENT", "KIND", "MARK", "WHAT"], decisions.iter().map(decision_row))
}

fn decision_row(decision: &Decision) -> [String; 6] {
    let mark = match &decision.mark {
        Some(mark) => format!("{} by {}", mark.verdict, mark.by),
        None if decision.error.is_some() => "an error".to_owned(),
        None => String::new(),
    };
    let summary = match decision.error.as_ref().or(decision.summary.as_ref()) {
        Some(text) => text.clone(),
        None => optional(decision.task_id.as_ref()),
    };
    [
        decision.id.clone(),
        ago(decision.at),
        decision.agent_id.to_string(),
        decision.kind.to_string(),
        mark,
        shorten(&summary, MAX_SUMMARY_CHARS),
    ]
}

async fn stats(args: StatsArgs, client: &Client, session: &Session) -> Result<()> {
    let days = args.days_or(DayRange::last_30_days());
    let by = args.dimensions_or(&[Dimension::Agent, Dimension::Kind]);
    let measure = Measure { from: days.from, to: days.to, agent_id: args.agent.clone(), by: by.clone() };
    let mut measurements = client.call(&measure).await?.rows;
    measurements.sort_by_key(|measurement| Reverse(measurement.counts.corrected));

    let mut rows: Vec<_> = measurements.iter().map(|measurement| json!(measurement)).collect();
    // Costs are not recorded by prompt.
    if !by.contains(&Dimension::Prompt) {
        let request = Cost { from: days.from, to: days.to, agent_id: args.agent.clone(), task_id: None, by };
        let costs = client.call(&request).await?.rows;
        for (row, measurement) in rows.iter_mut().zip(&measurements) {
            row["per_accepted_usd"] = json!(cost_per_accepted_decision(measurement, &costs));
        }
    }
    args.show(&json!({ "rows": rows }), &format!("{days}."), session)
}

/// Returns `None` if no decision of the group was accepted, or if any of its cost is unknown.
fn cost_per_accepted_decision(measurement: &Measurement, costs: &[Spending]) -> Option<f64> {
    let accepted = measurement.counts.accepted;
    if accepted == 0 {
        return None;
    }
    let spending = costs.iter().find(|cost| cost.group == measurement.group && cost.unpriced_tokens == 0)?;
    Some(spending.cost_usd? / accepted as f64)
}
