//! `crewbus tool`: publishes tools, which are operations that agents call through the bus, and calls them.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, ensure};
use crewbus_local::{
    input::{json_problem, read_text},
    time::{millis, parse_duration},
};
use crewbus_protocol::{
    Refusal,
    invoker::{Finish, Invoke, Invoked, REPLY_TIMEOUT},
    limits, pluralize,
    tools::{Deprecate, Failure, Identifier, List, Publish, Show, Stats, ToolListing, ToolRef, ToolStatsRow, Tools},
    usage::Dimension,
};
use crewbus_views::text::joined;
use serde_json::{Value, json};

use super::{
    display::{print_import_notes, to_yaml},
    stats::{DayRange, StatsArgs},
};
use crate::{
    import,
    output::{listing, optional, table, warn},
    session::{Intent, Session},
};

/// The limit on JSON from standard input. It is above the bus's own, since indentation is not sent.
const MAX_INPUT_BYTES: usize = 2 * limits::MAX_TOOL_PAYLOAD_BYTES;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Publish versions of tools from their files; either all of them, or none
    Publish {
        /// Tools' YAML or JSON files, or folders of them
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
    },
    /// List the tools that you may call
    List,
    /// Show a tool, with the schemas of its input and output
    Show {
        /// The tool, as ID or ID@VERSION
        tool: ToolRef,
    },
    /// Call one of the tools that your definition lists in its tool_set
    Call {
        /// The tool, as ID or ID@VERSION
        tool: ToolRef,
        /// The input as JSON, or - to read it from standard input
        #[arg(default_value = "{}")]
        input: String,
    },
    /// Report the result of a call to a runtime_native tool, which the calling agent runs itself
    Finish {
        /// The id that `crewbus tool call` printed
        call_id: String,
        /// The output as JSON, or - to read it from standard input
        #[arg(required_unless_present = "error")]
        output: Option<String>,
        /// Report a failure instead, with one of the error codes that the tool defines
        #[arg(long, value_name = "CODE", conflicts_with = "output")]
        error: Option<String>,
    },
    /// Deprecate a tool in favour of another. It can still be called for a while
    Deprecate {
        /// The id of the tool to deprecate
        tool_id: Identifier,
        /// The tool to use instead
        #[arg(long, value_name = "TOOL")]
        replaced_by: Identifier,
        /// How long it can still be called [default: 30d]
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        window: Option<Duration>,
    },
    /// Count the calls to tools, and their errors
    #[command(after_help = "By default it shows the last 30 days, by agent and tool. \
                            --by takes day, agent, tool, version and runtime.")]
    Stats(ToolStatsArgs),
}

#[derive(clap::Args)]
pub struct ToolStatsArgs {
    /// For each agent, show only the version of a tool with the highest error rate
    #[arg(long, conflicts_with = "by")]
    worst: bool,
    #[command(flatten)]
    stats: StatsArgs,
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    match command {
        Command::Publish { paths } => publish(&paths, session).await,
        Command::List => list(session).await,
        Command::Show { tool } => show(tool, session).await,
        Command::Call { tool, input } => {
            let request = Invoke { tool, input: read_json("input", &input)?, client: "cli".parse().ok() };
            let client = session.connect(Intent::Change).await?.without_rate_limit_retries();
            let invoked = client.wait(&request, REPLY_TIMEOUT).await?;
            print_call_result(&invoked, session)
        }
        Command::Finish { call_id, output, error } => {
            let output = read_json("output", output.as_deref().unwrap_or("null"))?;
            let error = error.map(|code| Failure::new(&code, "the agent said so"));
            let invoked = session.connect(Intent::Change).await?.call(&Finish { call_id, output, error }).await?;
            print_call_result(&invoked, session)
        }
        Command::Deprecate { tool_id, replaced_by, window } => {
            let request = Deprecate { tool_id, replaced_by, window_ms: millis(window) };
            let reply = session.connect(Intent::Change).await?.call(&request).await?;
            session.show(&reply, |reply| describe_tools(std::slice::from_ref(&reply.listing)))
        }
        Command::Stats(args) => show_stats(args, session).await,
    }
}

async fn publish(paths: &[PathBuf], session: &Session) -> Result<()> {
    let found = import::tools::read(paths)?;
    print_import_notes(&found, session);
    ensure!(!found.items.is_empty(), "no file there has a tool_id");

    let reply = session.connect(Intent::Change).await?.call(&Publish { tools: found.items }).await?;
    if !reply.staged_for.is_empty() && !session.json {
        let names = joined(&reply.staged_for);
        warn(format!("the new versions are staged for {names}, until a suite of each passes in `crewbus eval run`"));
    }
    session.show(&reply, |reply| {
        let published = if reply.published.is_empty() { "nothing new".to_owned() } else { joined(&reply.published) };
        format!("Published {published}; {} unchanged.", pluralize(reply.unchanged.len(), "version"))
    })
}

async fn list(session: &Session) -> Result<()> {
    let client = session.connect(Intent::Read).await?;
    let tools = client.list_all(|cursor| List { cursor }).await?;
    session.show(&Tools { tools, cursor: None }, |reply| describe_tools(&reply.tools))
}

/// Prints the tool as its file would have it, under a comment with its status.
async fn show(tool: ToolRef, session: &Session) -> Result<()> {
    let reply = session.connect(Intent::Read).await?.call(&Show { tool }).await?;
    let comment = format!("# {}; versions {}", describe_status(&reply.listing), joined(&reply.listing.versions));
    let yaml = to_yaml(&json!(reply.listing.tool))?;
    session.show(&reply, |_| listing(&format!("{comment}\n{yaml}")))
}

/// Parses an argument as JSON. `-` stands for standard input.
fn read_json(field: &str, argument: &str) -> Result<Value> {
    let text = if argument == "-" { read_text(Path::new("-"), MAX_INPUT_BYTES)? } else { argument.to_owned() };
    let value = serde_json::from_str(&text)
        .map_err(|error| Refusal::invalid(field, format!("it is not valid JSON: {}", json_problem(&error))))?;
    Ok(value)
}

fn print_call_result(invoked: &Invoked, session: &Session) -> Result<()> {
    if !session.json {
        if let Some(warning) = &invoked.warning {
            warn(warning);
        }
        if invoked.from_record {
            warn("the first reply was lost; this is the ledger's copy, which may be cut short");
        }
    }
    session.show(invoked, |invoked| match &invoked.run {
        // The bus has not run a runtime-native tool. It has only allowed the caller to.
        Some(tool) => {
            let runtime = optional(tool.runtime.as_ref());
            format!("Run it in {runtime}, and then `crewbus tool finish {} OUTPUT`.", invoked.call_id)
        }
        None => listing(&format!("{:#}", invoked.output)),
    })
}

fn describe_tools(listings: &[ToolListing]) -> String {
    if listings.is_empty() {
        return "No tools. The Chief publishes one with `crewbus tool publish`, and names it in an agent's tool_set."
            .to_owned();
    }
    let rows = listings.iter().map(|listing| {
        [
            listing.tool.reference(),
            listing.tool.pattern.to_string(),
            listing.tool.tier.to_string(),
            describe_status(listing),
            joined(&listing.consumed_by),
            listing.tool.description.clone(),
        ]
    });
    table(["TOOL", "PATTERN", "TIER", "STATUS", "USED BY", "DOES"], rows)
}

fn describe_status(ToolListing { status, replaced_by, retires_at, .. }: &ToolListing) -> String {
    if let Some(replacement) = replaced_by
        && let Some(retires_at) = retires_at
    {
        return format!("{status}; use {replacement} from {}", retires_at.date_naive());
    }
    status.to_string()
}

async fn show_stats(ToolStatsArgs { worst, stats }: ToolStatsArgs, session: &Session) -> Result<()> {
    let days = stats.days_or(DayRange::last_30_days());
    let by = if worst {
        vec![Dimension::Agent, Dimension::Tool, Dimension::Version]
    } else {
        stats.dimensions_or(&[Dimension::Agent, Dimension::Tool])
    };
    let request = Stats { from: days.from, to: days.to, agent_id: stats.agent.clone(), by };

    let mut reply = session.connect(Intent::Read).await?.call(&request).await?;
    if worst {
        keep_worst_of_each_agent(&mut reply.rows);
    }
    stats.show(&json!(reply), &format!("{days}."), session)
}

fn keep_worst_of_each_agent(rows: &mut Vec<ToolStatsRow>) {
    rows.sort_by(|left, right| {
        let by_agent = left.group.agent_id.cmp(&right.group.agent_id);
        let highest_rate_first = right.error_rate.total_cmp(&left.error_rate);
        by_agent.then(highest_rate_first)
    });
    rows.dedup_by_key(|row| row.group.agent_id.clone());
}
