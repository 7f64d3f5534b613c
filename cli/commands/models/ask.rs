//! `crewbus ask` and `crewbus provider`.

use std::{path::Path, time::Duration};

use anyhow::{Result, ensure};
use crewbus_local::{
    input::read_text,
    time::{millis, parse_duration},
};
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Label, Refusal,
    conversation::History,
    limits,
    runner::{Ask, ListProviders, ModelAnswer, Provider},
};
use crewbus_providers::{code_blocks, extract_json};
use crewbus_views::text::joined;
use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::{
    output::{self, BOLD, DIM, block, listing, optional, paint, sanitize_line, table},
    session::{Intent, Session},
};

const AT_ONCE: usize = 20;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Part {
    Json,
    Code,
}

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  crewbus ask ollama:llama3 \"Name three sorting algorithms\"\n  git diff | crewbus ask \
                        claude-code,codex-cli - --system \"Review this\""
)]
pub struct Args {
    /// NAME or NAME:MODEL; several, with commas, are asked in parallel
    #[arg(value_name = "PROVIDER")]
    providers: String,
    /// The question, or - to read it from standard input
    prompt: String,
    /// Ask them in turn, and give each the answer before
    #[arg(long)]
    in_sequence: bool,
    /// A deployed prompt, as the system prompt
    #[arg(long, value_name = "ID")]
    prompt_id: Option<Label>,
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// Continue this conversation, or begin it
    #[arg(long = "session", value_name = "ID")]
    session_id: Option<Label>,
    /// Such as max_tokens=200 or temperature=0
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = parameter)]
    parameters: Vec<(String, Value)>,
    /// 60s by default
    #[arg(long, value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Print only the answer's JSON, or its code blocks
    #[arg(long, value_enum, ignore_case = true)]
    extract: Option<Part>,
}

#[derive(clap::Subcommand)]
pub enum ProviderCommand {
    /// Probe every provider
    List,
    /// Print a conversation's last 50 messages
    History { session_id: Label },
}

fn parameter(text: &str) -> Result<(String, Value), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    Ok((name.trim().to_owned(), serde_json::from_str(value).unwrap_or_else(|_| value.into())))
}

pub async fn ask(client: &Client, ask: &Ask) -> Result<ModelAnswer, Refusal> {
    client.wait(ask, ask.reply_timeout()).await
}

/// As JSON and as text.
fn shown(answer: ModelAnswer, part: Option<Part>) -> Result<(Value, String), Refusal> {
    let (mut whole, lacking) = (json!(answer), |what| {
        Code::ProviderFailed
            .because(format!("its answer has no {what}; see `crewbus provider history {}`", answer.session_id))
    });
    let text = match part {
        None => answer.content.clone(),
        Some(Part::Json) => {
            whole["extracted"] = extract_json(&answer.content).ok_or_else(|| lacking("JSON"))?;
            format!("{:#}", whole["extracted"])
        }
        Some(Part::Code) => {
            let blocks = Some(code_blocks(&answer.content))
                .filter(|all| !all.is_empty())
                .ok_or_else(|| lacking("code block"))?;
            whole["extracted"] = json!(blocks);
            Vec::from_iter(blocks.into_iter().map(|block| block.code)).join("\n\n")
        }
    };
    Ok((whole, listing(&text)))
}

/// It stops at the first that fails.
async fn in_sequence(asks: Vec<Ask>, client: &Client) -> Vec<Result<ModelAnswer, Refusal>> {
    let mut answers: Vec<Result<ModelAnswer, Refusal>> = Vec::new();
    for mut next in asks {
        match answers.last() {
            Some(Ok(before)) => _ = next.context.insert("previous_answer".to_owned(), json!(before.content)),
            Some(Err(_)) => break,
            None => {}
        }
        answers.push(ask(client, &next).await);
    }
    answers
}

pub async fn run(args: Args, session: &Session) -> Result<u8> {
    let names = Vec::from_iter(args.providers.split(',').map(str::trim).filter(|name| !name.is_empty()));
    ensure!((1..=AT_ONCE).contains(&names.len()), "name from 1 to {AT_ONCE} providers");
    ensure!(
        names.len() == 1 || args.in_sequence || args.session_id.is_none(),
        "a conversation takes one turn at a time; add --in-sequence"
    );
    let prompt = if args.prompt == "-" { read_text(Path::new("-"), limits::MAX_PART_BYTES)? } else { args.prompt };
    let (parameters, timeout_ms) = (args.parameters.into_iter().collect(), millis(args.timeout));
    let job = Ask {
        prompt,
        prompt_id: args.prompt_id,
        system: args.system,
        session_id: args.session_id,
        parameters,
        timeout_ms,
        ..Ask::default()
    };
    let asks = Vec::from_iter(names.iter().map(|name| Ask { provider: name.to_string(), ..job.clone() }));
    let client = session.connect(Intent::Change).await?;
    let answers = if args.in_sequence {
        in_sequence(asks, &client).await
    } else {
        join_all(asks.iter().map(|one| ask(&client, one))).await
    };
    let mut answers = Vec::from_iter(answers.into_iter().map(|answer| shown(answer?, args.extract)));
    if names.len() == 1 {
        let (whole, text) = answers.remove(0)?;
        session.show(&whole, |_| text)?;
        let known = ["prompt_version", "decision_id", "session_id"]
            .into_iter()
            .filter_map(|key| Some(format!("{key} {}", whole[key].as_str()?)));
        if !session.json && std::io::IsTerminal::is_terminal(&std::io::stderr()) {
            output::note(paint(DIM, format!("{} tokens, {}", whole["tokens_used"], joined(known))));
        }
        return Ok(0);
    }
    let (results, texts): (Vec<_>, Vec<_>) = names
        .iter()
        .zip(&answers)
        .map(|(name, answer)| {
            let (mut whole, text) = answer.clone().unwrap_or_else(|refusal| {
                (json!({ "error": refusal }), format!("failed: {}", sanitize_line(&refusal)))
            });
            (whole["provider"], whole["ok"]) = (json!(name), json!(answer.is_ok()));
            (whole, format!("{}\n{text}", paint(BOLD, sanitize_line(name))))
        })
        .unzip();
    let failure = answers.iter().find_map(|answer| answer.as_ref().err());
    output::print(&if session.json {
        json!({ "ok": failure.is_none(), "error": failure, "results": results }).to_string()
    } else {
        texts.join("\n\n")
    })?;
    Ok(failure.map_or(0, |refusal| refusal.code.exit_code()))
}

pub async fn provider(command: ProviderCommand, session: &Session) -> Result<()> {
    let client = session.connect(Intent::Read).await?;
    match command {
        ProviderCommand::List => session.show(&client.call(&ListProviders {}).await?, |all| {
            let row = |one: &Provider| {
                [
                    one.name.clone(),
                    one.kind.clone(),
                    one.status.clone(),
                    optional(one.model.as_ref()),
                    one.detail.clone(),
                ]
            };
            table(["PROVIDER", "KIND", "STATUS", "MODEL", "DETAIL"], all.providers.iter().map(row))
        }),
        ProviderCommand::History { session_id } => session.show(&client.call(&History { session_id }).await?, |all| {
            Vec::from_iter(
                all.messages.iter().map(|one| format!("{}\n{}", paint(BOLD, one.role), block(&one.content, 2))),
            )
            .join("\n")
        }),
    }
}
