//! Reads agents' definitions in four formats: our own, `agent.yml` manifests, Ever Works' templates, and Claude Code's
//! subagents. A file's name and keys decide which it is.

mod subagent;
mod template;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

use anyhow::Result;
use chrono::Utc;
use crewbus_protocol::{
    Code, Refusal,
    definition::{Definition, Format, SourcedDefinition},
    manifest::Manifest,
    schema,
};
use serde_json::json;

use super::{
    document::{Document, field_of},
    files::{self, Found, InputFile, ReadOutcome, refuse_secrets},
};

/// A definition in YAML or JSON has at least one of these keys.
const IDENTIFYING_KEYS: [&str; 4] = ["apiVersion", "schemaVersion", "slug", "agent_id"];

const NOT_A_DEFINITION: &str = "it is not an agent's definition";
const NOT_A_SUBAGENT: &str = "it does not have a subagent's front matter";

/// A definition that has been converted from its format, but not checked yet.
struct Converted {
    definition: Definition,
    format: Format,
    /// What it was converted from, in which an error is located.
    document: Document,
}

/// Reads the definitions in these files and folders, and sorts them by the agent's name.
pub fn read(paths: &[PathBuf]) -> Result<Found<SourcedDefinition>> {
    let files = files::list_files(paths, &["yml", "yaml", "json", "md"])?;
    let mut found = files::read_all(&files, read_file)?;

    found.items.sort_by_key(|item| item.definition.agent_id.case_folded());
    // Two paths may lead to the same file, which is not a conflict.
    found.items.dedup();
    refuse_duplicate_names(&found.items)?;
    Ok(found)
}

fn refuse_duplicate_names(sorted: &[SourcedDefinition]) -> Result<(), Refusal> {
    for (first, second) in sorted.iter().zip(sorted.iter().skip(1)) {
        let name = &first.definition.agent_id;
        if name.case_folded() == second.definition.agent_id.case_folded() {
            let first_path = first.definition_path.as_deref().unwrap_or_default();
            let second_path = second.definition_path.as_deref().unwrap_or_default();
            let problem = format!("{first_path} and {second_path} both define {name}; rename one");
            return Err(Refusal::invalid("agent_id", problem).with_detail("file", second_path));
        }
    }
    Ok(())
}

fn read_file(file: &InputFile, warnings: &mut Vec<String>) -> Result<ReadOutcome<SourcedDefinition>> {
    if file.path.file_name().is_some_and(|name| name.eq_ignore_ascii_case("skill.md")) {
        return Ok(ReadOutcome::Skipped("it is a skill; `crewbus skill add` reads it"));
    }
    let keywords: &[&str] = if file.is_markdown() { &["name:"] } else { &IDENTIFYING_KEYS };
    let skipped = ReadOutcome::Skipped(if file.is_markdown() { NOT_A_SUBAGENT } else { NOT_A_DEFINITION });
    if !file.is_named && !file.mentions(keywords) {
        return Ok(skipped);
    }

    let text = files::read_small_file(&file.path)?;
    match read_definition(&text, file, warnings)? {
        Some(definition) => Ok(ReadOutcome::Read(definition)),
        None => Ok(skipped),
    }
}

/// Converts and checks the text of `file`. Returns `None` if it is not a definition.
fn read_definition(
    text: &str,
    file: &InputFile,
    warnings: &mut Vec<String>,
) -> Result<Option<SourcedDefinition>, Refusal> {
    let converted =
        if file.is_markdown() { convert_markdown(text, file, warnings)? } else { convert_yaml(text, file, warnings)? };
    let Some(Converted { definition, format, document }) = converted else { return Ok(None) };

    check(&definition).map_err(|refusal| document.locate(with_written_field_name(&refusal, format)))?;
    if let Some(budget) = &definition.budget
        && budget.currency != "usd"
    {
        let currency = &budget.currency;
        warnings.push(format!(
            "costs are in US dollars; 1 {currency} counts as $1 until you run `crewbus price rate {currency} USD`"
        ));
    }
    Ok(Some(SourcedDefinition { definition, format, definition_path: Some(files::to_stored_path(&file.path)) }))
}

fn convert_markdown(text: &str, file: &InputFile, warnings: &mut Vec<String>) -> Result<Option<Converted>, Refusal> {
    let Some(subagent) = subagent::parse(text, &file.name())? else { return Ok(None) };
    let definition = subagent::convert(&subagent, warnings)?;
    refuse_secrets(text, &file.name())?;
    Ok(Some(Converted { definition, format: Format::Subagent, document: subagent.front_matter }))
}

fn convert_yaml(text: &str, file: &InputFile, warnings: &mut Vec<String>) -> Result<Option<Converted>, Refusal> {
    let parsed = Document::parse(text, &file.name());
    if !file.is_named && parsed.as_ref().is_ok_and(|document| !looks_like_definition(document)) {
        return Ok(None);
    }
    // This comes before the parser's error, which may quote a line with a secret in it.
    refuse_secrets(text, &file.name())?;
    let mut document = parsed?;

    let format = detect_format(&document);
    let definition = match format {
        Format::Template => template::convert(&mut document, warnings)?,
        Format::Manifest => convert_manifest(&mut document)?,
        _ => convert_own_format(&mut document)?,
    };
    Ok(Some(Converted { definition, format, document }))
}

/// Other tools' files, such as those of Kubernetes, have an `apiVersion` too.
fn looks_like_definition(document: &Document) -> bool {
    let api_version = document.fields.get("apiVersion");
    let is_for_other_tool = api_version.is_some_and(|version| !version.to_string().to_lowercase().contains("agent"));
    !is_for_other_tool && IDENTIFYING_KEYS.iter().any(|key| document.has(key))
}

fn detect_format(document: &Document) -> Format {
    if document.has("schemaVersion") {
        Format::Template
    } else if document.has("apiVersion") || document.has("slug") {
        Format::Manifest
    } else {
        Format::Definition
    }
}

fn convert_manifest(document: &mut Document) -> Result<Definition, Refusal> {
    if document.has("kind") || document.has("metadata") {
        let problem =
            "with kind or metadata, this is a different format that also uses agent/v1; ours has slug, name and scope";
        return Err(document.locate(Refusal::invalid("apiVersion", problem)));
    }
    document.lowercase(&[
        "apiVersion",
        "scope",
        "idleBehavior",
        "avatar.mode",
        "budget.intervalUnit",
        "budget.currency",
        "targets.type",
    ]);
    let manifest: Manifest = document.read()?;
    manifest.into_definition().map_err(|refusal| document.locate(refusal))
}

fn convert_own_format(document: &mut Document) -> Result<Definition, Refusal> {
    document.lowercase(&["autonomy", "idle_behavior", "budget.intervalUnit", "budget.currency"]);
    document.stringify_integers(&["version"]);
    // `schedule: manual` means that there is no schedule.
    document.fields.retain(|key, value| !(key == "schedule" && value == "manual"));
    document.read()
}

/// Makes the checks that the bus will make, so that a mistake is reported with its line and without a bus.
fn check(definition: &Definition) -> Result<(), Refusal> {
    let validator = schema::compile(&schema::of::<Definition>());
    schema::validate(&validator, &json!(definition))?;
    definition.check(Utc::now())
}

/// Rewords a refusal about a field of [`Definition`] to use the name that the field has in the file's format.
fn with_written_field_name(refusal: &Refusal, format: Format) -> Refusal {
    let field = field_of(refusal);
    let written_name = match (field, format) {
        ("agent_id", Format::Subagent) => "name",
        ("agent_id", Format::Manifest | Format::Template) => "slug",
        ("schedule", Format::Manifest | Format::Template) => "heartbeatCadence",
        _ => field,
    };
    Code::Invalid.because(refusal.message.replacen(field, written_name, 1)).with_detail("field", written_name)
}
