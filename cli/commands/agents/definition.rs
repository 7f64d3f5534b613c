//! `crewbus agent apply`, `validate` and `export`.

use std::path::PathBuf;

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Name, Refusal,
    definition::{Definition, SourcedDefinition},
    manifest::Manifest,
    pluralize,
    registry::{Apply, ShowDefinition},
    schema,
};
use crewbus_views::text::joined;
use serde_json::{Value, json};
use similar::TextDiff;

use crate::{
    import::definitions::{self, Found},
    output::{self, BAD, DIM, GOOD, paint, sanitize_line, warn},
    session::{Intent, Session},
};

#[derive(clap::Args)]
pub struct ApplyArgs {
    /// Files or folders: definitions, agent.yml manifests, templates or Claude Code subagents
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Show the difference, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Form {
    /// agent.yml
    Manifest,
    /// Our own, which can say everything
    Definition,
}

#[derive(clap::Args)]
pub struct ExportArgs {
    name: Name,
    #[arg(long, value_enum, default_value = "manifest")]
    format: Form,
    /// An earlier one than the latest
    #[arg(long, value_name = "N")]
    revision: Option<u32>,
}

pub fn remark<T>(found: &Found<T>, session: &Session) {
    if !session.json {
        found
            .skipped
            .iter()
            .for_each(|one| output::note(paint(DIM, sanitize_line(format!("skipped {}: {}", one.path, one.reason)))));
        found.warnings.iter().for_each(warn);
    }
}

pub fn validate(paths: &[PathBuf], session: &Session) -> Result<()> {
    let found = definitions::agents(paths)?;
    remark(&found, session);
    let described = |SourcedDefinition { definition, format, definition_path }: &SourcedDefinition| json!({ "agent_id": definition.agent_id, "format": format, "definition_path": definition_path, "definition": definition });
    let agents: Vec<_> = found.items.iter().map(described).collect();
    session.show(&json!({ "agents": agents, "skipped": found.skipped, "warnings": found.warnings }), |_| {
        format!(
            "{} without fault: {}",
            pluralize(agents.len(), "definition"),
            joined(found.items.iter().map(|one| &one.definition.agent_id))
        )
    })
}

/// `None` for a new agent.
async fn current(name: &Name, client: &Client) -> Result<Option<Definition>, Refusal> {
    match client.call(&ShowDefinition { name: name.clone(), revision: None }).await {
        Err(Refusal { code: Code::UnknownAgent, .. }) => Ok(None),
        shown => Ok(Some(shown?.revision.definition)),
    }
}

fn difference(old: Option<&Definition>, new: &Definition) -> Result<String> {
    let (before, after) =
        (old.map(serde_saphyr::to_string).transpose()?.unwrap_or_default(), serde_saphyr::to_string(new)?);
    let name = new.agent_id.as_str();
    Ok(TextDiff::from_lines(&before, &after)
        .unified_diff()
        .context_radius(1)
        .header(if old.is_some() { name } else { "/dev/null" }, name)
        .to_string())
}

pub fn painted(diff: &str) -> String {
    let style = |text: &str| match text.chars().next() {
        Some('+') => GOOD,
        Some('-') => BAD,
        _ => DIM,
    };
    diff.lines().map(|text| paint(style(text), sanitize_line(text)) + "\n").collect()
}

pub async fn apply(ApplyArgs { paths, dry_run }: ApplyArgs, session: &Session) -> Result<()> {
    let found = definitions::agents(&paths)?;
    let (client, mut diff) =
        (session.connect(if dry_run { Intent::Read } else { Intent::Change }).await?, String::new());
    for SourcedDefinition { definition, .. } in &found.items {
        diff += &difference(current(&definition.agent_id, &client).await?.as_ref(), definition)?;
    }
    let mut reply = match dry_run || found.items.is_empty() {
        true => json!({ "agents": [], "changed": [] }),
        false => json!(client.call(&Apply { definitions: found.items.clone() }).await?),
    };
    (reply["skipped"], reply["warnings"], reply["diff"]) = (json!(found.skipped), json!(found.warnings), json!(diff));
    remark(&found, session);
    session.show(&reply, |reply| {
        let (all, changed) =
            (pluralize(found.items.len(), "definition"), reply["changed"].as_array().map_or(0, Vec::len));
        let waits = |agent: &&Value| !agent["staged_tools"].is_null();
        let staged = joined(
            reply["agents"]
                .as_array()
                .into_iter()
                .flatten()
                .filter(waits)
                .filter_map(|agent| agent["agent_id"].as_str()),
        );
        if !staged.is_empty() {
            warn(format!("the new tools of {staged} are staged until a suite passes in `crewbus eval run`"));
        }
        painted(&diff)
            + &if dry_run {
                format!("Read {all}, and applied none.")
            } else {
                format!("Applied {all}; {changed} changed.")
            }
    })
}

/// The manifest, and the fields that it cannot say as the definition does.
fn as_manifest(definition: &Definition) -> Result<(Manifest, Vec<String>)> {
    let manifest = Manifest::from_definition(definition);
    let fits = schema::validate(&schema::compile(&schema::of::<Manifest>()), &json!(manifest));
    let unfit =
        |refusal| Code::Invalid.because(format!("an agent.yml cannot hold this ({refusal}); use --format definition"));
    let (own, read_back) =
        (json!(definition), json!(fits.and_then(|()| manifest.clone().into_definition()).map_err(unfit)?));
    let is_lost = |(key, value): &(&String, &Value)| read_back[key.as_str()] != **value && *key != "metadata";
    Ok((manifest, own.as_object().into_iter().flatten().filter(is_lost).map(|(key, _)| key.clone()).collect()))
}

pub async fn export(ExportArgs { name, format, revision }: ExportArgs, session: &Session) -> Result<()> {
    let shown = session.connect(Intent::Read).await?.call(&ShowDefinition { name, revision }).await?;
    let definition = shown.revision.definition;
    let (yaml, lost) = match format {
        Form::Definition => (serde_saphyr::to_string(&definition)?, Vec::new()),
        Form::Manifest => {
            as_manifest(&definition).and_then(|(manifest, lost)| Ok((serde_saphyr::to_string(&manifest)?, lost)))?
        }
    };
    if !lost.is_empty() && !session.json {
        warn(format!("an agent.yml has no place for its {}; --format definition has", joined(&lost)));
    }
    session.show(&json!({ "yaml": yaml, "left_out": lost }), |_| output::listing(&yaml))
}
