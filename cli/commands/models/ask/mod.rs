//! `crewbus ask`: sends a prompt to one model or to several, and prints the answers.

mod provider;

use std::{io::IsTerminal, path::Path, time::Duration};

use anyhow::{Result, ensure};
use crewbus_local::{
    input::read_text,
    time::{millis, parse_duration},
};
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Label, Refusal, limits,
    runner::{Ask, ModelAnswer},
};
use crewbus_providers::{code_blocks, extract_json};
use crewbus_views::text::joined;
use futures_util::future::join_all;
use serde_json::{Value, json};

pub use self::provider::{ProviderCommand, provider};
use crate::{
    output::{self, BOLD, DIM, listing, paint, sanitize_line},
    session::{Intent, Session},
};

const MAX_PROVIDERS: usize = 20;

#[derive(clap::Args)]
#[command(allow_missing_positional = true)]
#[command(after_help = "To have two models review a change:\n  \
                        git diff | crewbus ask claude-code,codex-cli - --system \"Review this\"")]
pub struct Args {
    /// The provider, as NAME or NAME:MODEL. To ask several in parallel, separate them with commas [default: the one
    /// in your definition, or else the default provider]
    #[arg(value_name = "PROVIDER")]
    providers: Option<String>,
    /// The question, or - to read it from standard input
    prompt: String,
    /// Ask the providers one after another, and give each the previous one's answer
    #[arg(long)]
    in_sequence: bool,
    /// Use this deployed prompt as the system prompt
    #[arg(long, value_name = "ID")]
    prompt_id: Option<Label>,
    /// Use this text as the system prompt
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// Continue the conversation with this id, or begin it
    #[arg(long = "session", value_name = "ID")]
    session_id: Option<Label>,
    /// Set a parameter of the model, such as max_tokens=200 or temperature=0; repeat it for more
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = parse_parameter)]
    parameters: Vec<(String, Value)>,
    /// How long the model may take to answer [default: 60s]
    #[arg(long, value_parser = parse_duration)]
    timeout: Option<Duration>,
    /// Print only the JSON in the answer, or only its code blocks
    #[arg(long, value_enum, ignore_case = true)]
    extract: Option<Extract>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Extract {
    Json,
    Code,
}

/// Returns the name and the value. A value that is not JSON is taken as text.
fn parse_parameter(text: &str) -> Result<(String, Value), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write NAME=VALUE")?;
    let value = serde_json::from_str(value).unwrap_or_else(|_| value.into());
    Ok((name.trim().to_owned(), value))
}

/// An answer in both of the forms in which it can be printed.
struct PrintableAnswer {
    json: Value,
    text: String,
}

/// Returns the exit code.
pub async fn run(args: Args, session: &Session) -> Result<u8> {
    let providers: Vec<_> = match &args.providers {
        Some(list) => list.split(',').map(str::trim).filter(|name| !name.is_empty()).collect(),
        // The bus chooses the provider of a request that names none.
        None => vec![""],
    };
    ensure!((1..=MAX_PROVIDERS).contains(&providers.len()), "name from 1 to {MAX_PROVIDERS} providers");
    let is_parallel = providers.len() > 1 && !args.in_sequence;
    ensure!(!is_parallel || args.session_id.is_none(), "a conversation takes one turn at a time; add --in-sequence");

    let prompt = if args.prompt == "-" { read_text(Path::new("-"), limits::MAX_PART_BYTES)? } else { args.prompt };
    let template = Ask {
        prompt,
        prompt_id: args.prompt_id,
        system: args.system,
        session_id: args.session_id,
        parameters: args.parameters.into_iter().collect(),
        timeout_ms: millis(args.timeout),
        ..Ask::default()
    };
    let requests: Vec<_> =
        providers.iter().map(|name| Ask { provider: name.to_string(), ..template.clone() }).collect();

    let client = session.connect(Intent::Change).await?;
    let answers = if args.in_sequence {
        ask_in_sequence(requests, &client).await
    } else {
        join_all(requests.iter().map(|request| ask(request, &client))).await
    };

    let mut answers: Vec<_> = answers.into_iter().map(|answer| to_printable(answer?, args.extract)).collect();
    if providers.len() == 1 {
        print_single_answer(answers.remove(0)?, session)?;
        return Ok(0);
    }
    print_several_answers(&providers, answers, session)
}

async fn ask(request: &Ask, client: &Client) -> Result<ModelAnswer, Refusal> {
    client.wait(request, request.reply_timeout()).await
}

/// Gives each provider the previous one's answer. It stops after the first that fails.
async fn ask_in_sequence(requests: Vec<Ask>, client: &Client) -> Vec<Result<ModelAnswer, Refusal>> {
    let mut answers: Vec<Result<ModelAnswer, Refusal>> = Vec::new();
    for mut request in requests {
        match answers.last() {
            Some(Ok(previous)) => {
                request.context.insert("previous_answer".to_owned(), json!(previous.content));
            }
            Some(Err(_)) => break,
            None => {}
        }
        answers.push(ask(&request, client).await);
    }
    answers
}

/// It fails if the answer does not have what is to be extracted.
fn to_printable(answer: ModelAnswer, extract: Option<Extract>) -> Result<PrintableAnswer, Refusal> {
    let missing = |part: &str| {
        let message = format!("its answer has no {part}; see `crewbus provider history {}`", answer.session_id);
        Code::ProviderFailed.because(message)
    };
    let mut json = json!(answer);
    let text = match extract {
        None => answer.content,
        Some(Extract::Json) => {
            json["extracted"] = extract_json(&answer.content).ok_or_else(|| missing("JSON"))?;
            format!("{:#}", json["extracted"])
        }
        Some(Extract::Code) => {
            let blocks = code_blocks(&answer.content);
            if blocks.is_empty() {
                return Err(missing("code block"));
            }
            json["extracted"] = json!(blocks);
            let code: Vec<_> = blocks.into_iter().map(|block| block.code).collect();
            code.join("\n\n")
        }
    };
    Ok(PrintableAnswer { json, text: listing(&text) })
}

/// On a terminal, the answer is followed by its size and by the ids that later commands take.
fn print_single_answer(PrintableAnswer { json, text }: PrintableAnswer, session: &Session) -> Result<()> {
    session.show(&json, |_| text)?;
    if session.json || !std::io::stderr().is_terminal() {
        return Ok(());
    }

    let mut ids = Vec::new();
    for key in ["prompt_version", "decision_id", "session_id"] {
        if let Some(id) = json[key].as_str() {
            ids.push(format!("{key} {id}"));
        }
    }
    output::note(paint(DIM, format!("{} tokens, {}", json["tokens_used"], joined(ids))));
    Ok(())
}

/// Prints each provider's answer or error. Returns the exit code of the first error, or 0 if there is none.
fn print_several_answers(
    providers: &[&str],
    answers: Vec<Result<PrintableAnswer, Refusal>>,
    session: &Session,
) -> Result<u8> {
    let first_error = answers.iter().find_map(|answer| answer.as_ref().err()).cloned();
    let mut results = Vec::new();
    let mut sections = Vec::new();
    for (provider, answer) in providers.iter().zip(answers) {
        let is_ok = answer.is_ok();
        let PrintableAnswer { mut json, text } = answer.unwrap_or_else(|refusal| PrintableAnswer {
            json: json!({ "error": refusal }),
            text: format!("failed: {}", sanitize_line(&refusal)),
        });
        json["provider"] = json!(provider);
        json["ok"] = json!(is_ok);
        results.push(json);
        sections.push(format!("{}\n{text}", paint(BOLD, sanitize_line(provider))));
    }

    if session.json {
        output::print(&json!({ "ok": first_error.is_none(), "error": first_error, "results": results }).to_string())?;
    } else {
        output::print(&sections.join("\n\n"))?;
    }
    Ok(first_error.map_or(0, |refusal| refusal.code.exit_code()))
}
