//! The subcommands of `crewbus agent` that read or write definition files: `apply`, `validate` and `export`.

use std::path::PathBuf;

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{
    Code, Name, Refusal,
    definition::Definition,
    manifest::Manifest,
    pluralize,
    registry::{Agent, Applied, Apply, ShowDefinition},
    schema,
};
use crewbus_views::text::joined;
use serde_json::json;
use similar::TextDiff;

use crate::{
    commands::models::display::{paint_diff, print_import_notes, to_yaml},
    import::definitions,
    output::{listing, warn},
    session::{Intent, Session},
};

#[derive(clap::Args)]
pub struct ApplyArgs {
    /// Files or folders: definitions, agent.yml manifests, templates or Claude Code subagents
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Take away at once the tools that a definition no longer lists, without waiting for the agent's evals
    #[arg(long)]
    revoke_now: bool,
}

#[derive(clap::Args)]
pub struct ExportArgs {
    /// The agent's name
    name: Name,
    /// The format to print
    #[arg(long, value_enum, default_value = "manifest")]
    format: ExportFormat,
    /// Print this earlier revision instead of the latest
    #[arg(long, value_name = "N")]
    revision: Option<u32>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ExportFormat {
    /// An agent.yml manifest, which cannot hold every field
    Manifest,
    /// crewbus's own format, which holds every field
    Definition,
}

pub fn validate(paths: &[PathBuf], session: &Session) -> Result<()> {
    let found = definitions::read(paths)?;
    print_import_notes(&found, session);

    let mut agents = Vec::new();
    for item in &found.items {
        agents.push(json!({
            "agent_id": item.definition.agent_id,
            "format": item.format,
            "definition_path": item.definition_path,
            "definition": item.definition,
        }));
    }
    session.show(&json!({ "agents": agents, "skipped": found.skipped, "warnings": found.warnings }), |_| {
        let names = joined(found.items.iter().map(|item| &item.definition.agent_id));
        format!("{} without fault: {names}", pluralize(agents.len(), "definition"))
    })
}

pub async fn apply(ApplyArgs { paths, dry_run, revoke_now }: ApplyArgs, session: &Session) -> Result<()> {
    let found = definitions::read(&paths)?;
    let client = session.connect(if dry_run { Intent::Read } else { Intent::Change }).await?;

    let mut diff = String::new();
    for item in &found.items {
        let current = current_definition(&item.definition.agent_id, &client).await?;
        diff += &diff_definitions(current.as_ref(), &item.definition)?;
    }
    let applied = if dry_run || found.items.is_empty() {
        Applied { agents: Vec::new(), changed: Vec::new() }
    } else {
        client.call(&Apply { definitions: found.items.clone(), revoke_now }).await?
    };

    print_import_notes(&found, session);
    if !session.json {
        warn_of_staged_tools(&applied.agents);
    }
    let mut result = json!(applied);
    result["skipped"] = json!(found.skipped);
    result["warnings"] = json!(found.warnings);
    result["diff"] = json!(diff);
    session.show(&result, |_| {
        let count = pluralize(found.items.len(), "definition");
        let summary = if dry_run {
            format!("Read {count}, and applied none.")
        } else {
            format!("Applied {count}; {} changed.", applied.changed.len())
        };
        paint_diff(&diff) + &summary
    })
}

/// Returns `None` for an agent that is not registered yet.
async fn current_definition(name: &Name, client: &Client) -> Result<Option<Definition>, Refusal> {
    match client.call(&ShowDefinition { name: name.clone(), revision: None }).await {
        Ok(reply) => Ok(Some(reply.revision.definition)),
        Err(refusal) if refusal.code == Code::UnknownAgent => Ok(None),
        Err(refusal) => Err(refusal),
    }
}

/// A unified diff of two definitions, as YAML.
fn diff_definitions(old: Option<&Definition>, new: &Definition) -> Result<String> {
    let old_yaml = match old {
        Some(old) => to_yaml(&json!(old))?,
        None => String::new(),
    };
    let new_yaml = to_yaml(&json!(new))?;
    let new_name = new.agent_id.as_str();
    let old_name = if old.is_some() { new_name } else { "/dev/null" };

    let diff = TextDiff::from_lines(&old_yaml, &new_yaml);
    Ok(diff.unified_diff().context_radius(1).header(old_name, new_name).to_string())
}

fn warn_of_staged_tools(agents: &[Agent]) {
    let names = joined(agents.iter().filter(|agent| !agent.staged_tools.is_empty()).map(|agent| &agent.agent_id));
    if !names.is_empty() {
        warn(format!("the new tools of {names} are staged until a suite passes in `crewbus eval run`"));
    }
    for agent in agents.iter().filter(|agent| !agent.staged_removals.is_empty()) {
        warn(format!(
            "{} can still call {} until a suite passes in `crewbus eval run`; --revoke-now ends that at once",
            agent.agent_id,
            joined(&agent.staged_removals)
        ));
    }
}

pub async fn export(ExportArgs { name, format, revision }: ExportArgs, session: &Session) -> Result<()> {
    let client = session.connect(Intent::Read).await?;
    let definition = client.call(&ShowDefinition { name, revision }).await?.revision.definition;

    let mut left_out = Vec::new();
    let yaml = match format {
        ExportFormat::Definition => to_yaml(&json!(definition))?,
        ExportFormat::Manifest => {
            let manifest = Manifest::from_definition(&definition);
            left_out = fields_left_out(&definition, &manifest)?;
            to_yaml(&json!(manifest))?
        }
    };
    if !left_out.is_empty() && !session.json {
        warn(format!("an agent.yml has no place for its {}; --format definition keeps them", joined(&left_out)));
    }
    session.show(&json!({ "yaml": yaml, "left_out": left_out }), |_| listing(&yaml))
}

/// The fields of a definition, other than `metadata`, that differ when it is read back from its manifest.
fn fields_left_out(definition: &Definition, manifest: &Manifest) -> Result<Vec<String>, Refusal> {
    let read_back = read_back(manifest).map_err(|refusal| {
        Code::Invalid.because(format!("an agent.yml cannot hold this ({refusal}); use --format definition"))
    })?;
    let read_back = json!(read_back);

    let mut left_out = Vec::new();
    for (field, value) in json!(definition).as_object().expect("a definition is a struct") {
        if field != "metadata" && read_back[field] != *value {
            left_out.push(field.clone());
        }
    }
    Ok(left_out)
}

/// Checks and converts a manifest, as applying its file would.
fn read_back(manifest: &Manifest) -> Result<Definition, Refusal> {
    let validator = schema::compile(&schema::of::<Manifest>());
    schema::validate(&validator, &json!(manifest))?;
    manifest.clone().into_definition()
}
