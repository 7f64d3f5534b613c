//! `crewbus decisions`: what agents have decided, and how well.

use std::time::Duration;

use anyhow::Result;
use crewbus_local::time::{millis, parse_duration};
use crewbus_nats::Client;
use crewbus_protocol::{
    Label, Name,
    decision::{Decision, Decisions, ListDecisions, Mark, Measure, RecordDecision, Verdict},
    shorten,
    usage::{Cost, Dimension},
};
use crewbus_views::text::ago;
use serde_json::json;

use crate::{
    commands::models::{
        cost::UsedArgs,
        report::{self, Options, last_30_days},
    },
    output::{optional, table},
    session::{Intent, Session},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Record a decision of yours; each attempt at a task is one already
    Record {
        /// What sort it is, such as triage; trust is kept for each kind
        kind: Label,
        /// What you decided
        summary: Option<String>,
        /// The version of the prompt that served
        #[arg(long, value_name = "VERSION")]
        prompt_version: Option<String>,
        /// How long it took
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        latency: Option<Duration>,
        /// What went wrong, if it could not be made
        #[arg(long, value_name = "TEXT")]
        error: Option<String>,
        #[command(flatten)]
        used: UsedArgs,
    },
    /// Mark a decision, as the Chief or a judge
    Mark {
        id: String,
        /// accepted or corrected
        verdict: Verdict,
        /// Why, for the ledger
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
        /// Only those with no mark
        #[arg(long)]
        unmarked: bool,
        /// At most this many
        #[arg(long, default_value_t = 50)]
        limit: usize,
    },
    /// Show corrections, errors, latency and cost, the most corrected first
    #[command(
        after_help = "It shows the last 30 days by agent and kind. Rows can be by day, agent, kind, model and prompt."
    )]
    Stats(Options),
}

fn describe(decisions: &[Decision]) -> String {
    if decisions.is_empty() {
        return "No such decisions.".to_owned();
    }
    let row = |one: &Decision| {
        let what = one.error.clone().or(one.summary.clone()).unwrap_or_else(|| optional(one.task_id.as_ref()));
        let mark = one
            .mark
            .as_ref()
            .map(|mark| format!("{} by {}", mark.verdict, mark.by))
            .or(one.error.as_ref().map(|_| "an error".to_owned()));
        [
            one.id.clone(),
            ago(one.at),
            one.agent_id.to_string(),
            one.kind.to_string(),
            optional(mark),
            shorten(&what, 80),
        ]
    };
    table(["ID", "WHEN", "AGENT", "KIND", "MARK", "WHAT"], decisions.iter().map(row))
}

async fn stats(options: Options, client: &Client, session: &Session) -> Result<()> {
    let (days @ (from, to), by) =
        (options.days(Some(last_30_days())), options.by(&[Dimension::Agent, Dimension::Kind]));
    let mut rows = client.call(&Measure { from, to, agent_id: options.agent.clone(), by: by.clone() }).await?.rows;
    rows.sort_by_key(|row| std::cmp::Reverse(row.counts.corrected));
    let costs = match by.contains(&Dimension::Prompt) {
        true => None,
        false => Some(client.call(&Cost { from, to, agent_id: options.agent.clone(), task_id: None, by }).await?.rows),
    };
    let rows = rows.iter().map(|row| {
        let mut shown = json!(row);
        if let Some(costs) = &costs {
            let cost = costs
                .iter()
                .find(|cost| cost.group == row.group && cost.unpriced_tokens == 0)
                .and_then(|cost| cost.cost_usd);
            shown["per_accepted_usd"] =
                json!(cost.filter(|_| row.counts.accepted > 0).map(|cost| cost / row.counts.accepted as f64));
        }
        shown
    });
    options.show(&json!({ "rows": Vec::from_iter(rows) }), format!("{}.", report::stretch(days)), session)
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let reads = matches!(command, Command::List { .. } | Command::Stats(_));
    let client = session.connect(if reads { Intent::Read } else { Intent::Change }).await?;
    let reply = match command {
        Command::Record { kind, summary, prompt_version, latency, error, used } => {
            let (usage, latency_ms) = (used.amounts(), millis(latency));
            client
                .call(&RecordDecision {
                    kind,
                    summary,
                    model: used.model,
                    prompt_version,
                    latency_ms,
                    usage,
                    task_id: used.task,
                    error,
                })
                .await
        }
        Command::Mark { id, verdict, note } => client.call(&Mark { id, verdict, note }).await,
        Command::Stats(options) => return stats(options, &client, session).await,
        Command::List { agent, kind, unmarked, limit } => {
            let (mut list, mut decisions) =
                (ListDecisions { agent_id: agent, kind, unmarked, cursor: None }, Vec::new());
            loop {
                let page = client.call(&list).await?;
                decisions.extend(page.decisions);
                list.cursor = page.cursor.filter(|_| decisions.len() < limit);
                if list.cursor.is_none() {
                    decisions.truncate(limit);
                    return session.show(&Decisions { decisions, cursor: None }, |all| describe(&all.decisions));
                }
            }
        }
    };
    session.show(&reply?, |reply| describe(std::slice::from_ref(&reply.decision)))
}
