//! `crewbus tool`.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Result;
use crewbus_local::{
    input::{json_problem, read_text},
    time::{millis, parse_duration},
};
use crewbus_nats::Client;
use crewbus_protocol::{
    Refusal,
    invoker::{Finish, Invoke, Invoked, REPLY_TIMEOUT},
    limits, pluralize,
    tools::{Deprecate, Failure, Identifier, List, Publish, Show, Stats, ToolListing, ToolRef, Tools},
    usage::Dimension,
};
use crewbus_views::text::joined;
use serde_json::Value;

use crate::{
    commands::{
        agents::definition::remark,
        models::report::{self, Options, last_30_days},
    },
    import::definitions,
    output::{self, optional, table},
    session::{Intent, Session},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Publish versions of tools from their files; all or none
    Publish {
        #[arg(required = true, value_name = "PATH")]
        paths: Vec<PathBuf>,
    },
    /// List the tools that you may call
    List,
    /// Show a tool and its schemas
    Show { tool: ToolRef },
    /// Call a tool of your tool set
    Call {
        /// Its id, or id@version
        tool: ToolRef,
        /// JSON, or - to read that from standard input
        #[arg(default_value = "{}")]
        input: String,
    },
    /// Give the result of a runtime-native call that you have run
    Finish {
        call_id: String,
        /// JSON, or - to read that from standard input
        #[arg(required_unless_present = "error")]
        output: Option<String>,
        /// A code from the tool's error contract
        #[arg(long, value_name = "CODE", conflicts_with = "output")]
        error: Option<String>,
    },
    /// Name a tool's replacement; it stays callable for a while
    Deprecate {
        tool_id: Identifier,
        /// The tool to move to
        #[arg(long, value_name = "TOOL")]
        replaced_by: Identifier,
        /// How long it stays callable [default: 30d]
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        window: Option<Duration>,
    },
    /// Count calls and errors
    #[command(
        after_help = "It shows the last 30 days by agent and tool. Rows can be by day, agent, tool, version and runtime."
    )]
    Stats {
        /// Only each agent's tool version with the highest error rate
        #[arg(long, conflicts_with = "by")]
        worst: bool,
        #[command(flatten)]
        report: Options,
    },
}

fn read_json(field: &str, text: &str) -> Result<Value> {
    let text =
        if text == "-" { read_text(Path::new("-"), 2 * limits::MAX_TOOL_PAYLOAD_BYTES)? } else { text.to_owned() };
    Ok(serde_json::from_str(&text)
        .map_err(|error| Refusal::invalid(field, format!("it is not valid JSON: {}", json_problem(&error))))?)
}

fn status(ToolListing { status, replaced_by, retires_at, .. }: &ToolListing) -> String {
    let end = replaced_by.as_ref().zip(*retires_at);
    end.map_or(status.to_string(), |(by, at)| format!("{status}; use {by} from {}", at.date_naive()))
}

fn describe(tools: &[ToolListing]) -> String {
    if tools.is_empty() {
        return "No tools. The Chief publishes one with `crewbus tool publish`, and names it in an agent's tool_set."
            .to_owned();
    }
    let row = |one: &ToolListing| {
        [
            one.tool.reference(),
            one.tool.pattern.to_string(),
            one.tool.tier.to_string(),
            status(one),
            joined(&one.consumed_by),
            one.tool.description.clone(),
        ]
    };
    table(["TOOL", "PATTERN", "TIER", "STATUS", "USED BY", "DOES"], tools.iter().map(row))
}

fn show_result(invoked: &Invoked, session: &Session) -> Result<()> {
    session.show(invoked, |Invoked { call_id, output, run, warning, from_record, .. }| {
        warning.iter().for_each(output::warn);
        if *from_record {
            output::warn("the first reply was lost; this is the ledger's copy, which may be cut short");
        }
        match run {
            Some(tool) => format!(
                "Run it in {}, and then `crewbus tool finish {call_id} OUTPUT`.",
                optional(tool.runtime.as_ref())
            ),
            None => output::listing(&format!("{output:#}")),
        }
    })
}

async fn stats(worst: bool, options: Options, client: &Client, session: &Session) -> Result<()> {
    let all = [Dimension::Agent, Dimension::Tool, Dimension::Version];
    let (days @ (from, to), by) = (options.days(Some(last_30_days())), options.by(&all[..if worst { 3 } else { 2 }]));
    let mut stats = client.call(&Stats { from, to, agent_id: options.agent.clone(), by }).await?;
    if worst {
        stats.rows.sort_by(|one, other| {
            one.group.agent_id.cmp(&other.group.agent_id).then(other.error_rate.total_cmp(&one.error_rate))
        });
        stats.rows.dedup_by_key(|row| row.group.agent_id.clone());
    }
    options.show(&stats, format!("{}.", report::stretch(days)), session)
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let (read, change) = (|| session.connect(Intent::Read), || session.connect(Intent::Change));
    match command {
        Command::Publish { paths } => {
            let found = definitions::tools(&paths)?;
            remark(&found, session);
            anyhow::ensure!(!found.items.is_empty(), "no file there has a tool_id");
            let reply = change().await?.call(&Publish { tools: found.items }).await?;
            session.show(&reply, |reply| {
                let names = Some(joined(&reply.published))
                    .filter(|names| !names.is_empty())
                    .unwrap_or("nothing new".to_owned());
                format!("Published {names}; {} unchanged.", pluralize(reply.unchanged.len(), "version"))
            })
        }
        Command::List => {
            let tools = read().await?.list_all(|cursor| List { cursor }).await?;
            session.show(&Tools { tools, cursor: None }, |all| describe(&all.tools))
        }
        Command::Show { tool } => {
            let reply = read().await?.call(&Show { tool }).await?;
            let yaml = serde_saphyr::to_string(&reply.listing.tool)?;
            session.show(&reply, |reply| {
                output::listing(&format!(
                    "# {}; versions {}\n{yaml}",
                    status(&reply.listing),
                    joined(&reply.listing.versions)
                ))
            })
        }
        Command::Call { tool, input } => {
            let invoke = Invoke { tool, input: read_json("input", &input)?, client: "cli".parse().ok() };
            show_result(&change().await?.without_rate_limit_retries().wait(&invoke, REPLY_TIMEOUT).await?, session)
        }
        Command::Finish { call_id, output, error } => {
            let (output, error) = (
                read_json("output", output.as_deref().unwrap_or("null"))?,
                error.map(|code| Failure::new(&code, "the agent said so")),
            );
            show_result(&change().await?.call(&Finish { call_id, output, error }).await?, session)
        }
        Command::Deprecate { tool_id, replaced_by, window } => {
            let reply = change().await?.call(&Deprecate { tool_id, replaced_by, window_ms: millis(window) }).await?;
            session.show(&reply, |reply| describe(std::slice::from_ref(&reply.listing)))
        }
        Command::Stats { worst, report } => stats(worst, report, &read().await?, session).await,
    }
}
