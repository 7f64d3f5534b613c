//! Reads agents' definitions, in any of four formats, and tools and prompts.

pub mod document;
pub mod subagent;
mod template;
#[cfg(test)]
mod tests;

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

use anyhow::{Context, Result};
use chrono::Utc;
use crewbus_local::{
    input::{error_at_line, read_text},
    to_refusal,
};
use crewbus_protocol::{
    Code, Refusal,
    definition::{Definition, Format, SourcedDefinition},
    limits,
    manifest::Manifest,
    prompts::Prompt,
    schema,
    tools::Tool,
};
use serde::Serialize;
use walkdir::WalkDir;

use self::document::{Document, refuse_secrets};
use crate::paths;

const MAX_FILES: usize = 10_000;
const NOT_ENTERED: [&str; 3] = [".git", "node_modules", "target"];
/// A file has at least one of these if it is a definition.
const MARKS: [&str; 4] = ["apiVersion", "schemaVersion", "slug", "agent_id"];

static ROOT: LazyLock<Option<PathBuf>> = LazyLock::new(|| paths::here().ok()??.git.directory.canonicalize().ok());

#[derive(Serialize)]
pub struct Skipped {
    pub path: String,
    pub reason: &'static str,
}

pub struct Found<T> {
    pub items: Vec<T>,
    pub skipped: Vec<Skipped>,
    pub warnings: Vec<String>,
}

fn is_markdown(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("md"))
}

/// Each file, and whether it was named and not just found in a folder.
pub fn files(paths: &[PathBuf], endings: &[&str]) -> Result<Vec<(PathBuf, bool)>> {
    let mut found = Vec::new();
    for path in paths {
        if !path.is_dir() {
            found.push((path.clone(), true));
            continue;
        }
        let is_entered = |entry: &walkdir::DirEntry| {
            entry.depth() == 0 || !NOT_ENTERED.iter().any(|name| entry.file_name() == *name)
        };
        for entry in WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(is_entered) {
            let file = entry.with_context(|| format!("cannot read {}", path.display()))?.into_path();
            let is_wanted =
                file.extension().is_some_and(|own| endings.iter().any(|ending| own.eq_ignore_ascii_case(ending)));
            found.extend((is_wanted && file.is_file()).then_some((file, false)));
            if found.len() > MAX_FILES {
                return Err(Code::TooLarge
                    .because(format!("{} has over {MAX_FILES} files; name a smaller folder", path.display()))
                    .into());
            }
        }
    }
    Ok(found)
}

/// Reads every file, so that one run names all that are at fault.
fn gather<T>(
    files: Vec<(PathBuf, bool)>,
    read: impl Fn(&Path, bool, &mut Vec<String>) -> Result<Result<T, &'static str>>,
) -> Result<Found<T>> {
    let (mut found, mut faults) = (Found { items: Vec::new(), skipped: Vec::new(), warnings: Vec::new() }, Vec::new());
    for (path, is_named) in files {
        let (file, mut warnings) = (path.display().to_string(), Vec::new());
        match read(&path, is_named, &mut warnings) {
            Ok(Ok(item)) => found.items.push(item),
            Ok(Err(reason)) => found.skipped.push(Skipped { path: file.clone(), reason }),
            Err(error) => faults.push(to_refusal(&error)),
        }
        found.warnings.extend(warnings.iter().map(|warning| format!("{file}: {warning}")));
    }
    if found.items.len() > limits::MAX_DEFINITIONS_PER_REQUEST {
        return Err(Code::TooLarge
            .because(format!("at most {} can be applied at once; name fewer", limits::MAX_DEFINITIONS_PER_REQUEST))
            .into());
    }
    match faults.into_iter().reduce(|all, next| Refusal { message: format!("{all}\n{next}"), ..all }) {
        Some(refusal) => Err(refusal.into()),
        None => Ok(found),
    }
}

/// UTF-16 takes twice the room.
fn text_of(path: &Path) -> Result<String> {
    read_text(path, 2 * limits::MAX_DEFINITION_BYTES)
}

/// A folder may hold other files of any size, which are none of our business.
fn mentions(path: &Path, words: &[&str]) -> bool {
    let text = read_text(path, limits::MIB).unwrap_or_default().to_lowercase();
    words.iter().any(|word| text.contains(&word.to_lowercase()))
}

fn read_manifest(document: &mut Document) -> Result<Definition, Refusal> {
    if document.has("kind") || document.has("metadata") {
        let problem =
            "with kind or metadata, this is a different format that also uses agent/v1; ours has slug, name and scope";
        return Err(document.place(Refusal::invalid("apiVersion", problem)));
    }
    document.fold(&[
        "apiVersion",
        "scope",
        "idleBehavior",
        "avatar.mode",
        "budget.intervalUnit",
        "budget.currency",
        "targets.type",
    ]);
    document.read::<Manifest>()?.into_definition().map_err(|refusal| document.place(refusal))
}

fn read_own(document: &mut Document) -> Result<Definition, Refusal> {
    document.fold(&["autonomy", "idle_behavior", "budget.intervalUnit", "budget.currency"]);
    document.spell_out(&["version"]);
    document.fields.retain(|key, value| !(key == "schedule" && value == "manual"));
    document.read()
}

/// The definition in a text, or why it is passed over.
fn read_definition(
    text: &str,
    path: &Path,
    is_named: bool,
    warnings: &mut Vec<String>,
) -> Result<Result<(Definition, Format), &'static str>, Refusal> {
    let file = path.display().to_string();
    let (definition, document, format) = if is_markdown(path) {
        let Some((definition, document)) = subagent::read(text, &file, warnings)? else {
            return Ok(Err("it has no front matter of a subagent"));
        };
        (definition, document, Format::Subagent)
    } else {
        let parsed = Document::parse(text, &file);
        // A parser's message may quote the line.
        let mut document = parsed.or_else(|refusal| refuse_secrets(text, &file).and(Err(refusal)))?;
        let is_foreign = |version: &serde_json::Value| !version.to_string().to_lowercase().contains("agent");
        if !is_named
            && (!MARKS.iter().any(|key| document.has(key)) || document.fields.get("apiVersion").is_some_and(is_foreign))
        {
            return Ok(Err("it is no agent's definition"));
        }
        refuse_secrets(text, &file)?;
        match () {
            () if document.has("schemaVersion") => {
                (template::read(&mut document, warnings)?, document, Format::Template)
            }
            () if document.has("apiVersion") || document.has("slug") => {
                (read_manifest(&mut document)?, document, Format::Manifest)
            }
            () => (read_own(&mut document)?, document, Format::Definition),
        }
    };
    refuse_secrets(text, &file)?;
    let renamed = |refusal: Refusal| {
        let field = refusal.details.get("field").and_then(|field| field.as_str()).unwrap_or_default();
        let own = match (field, format) {
            ("agent_id", Format::Subagent) => "name",
            ("agent_id", Format::Manifest | Format::Template) => "slug",
            ("schedule", Format::Manifest | Format::Template) => "heartbeatCadence",
            (field, _) => field,
        };
        document.place(Code::Invalid.because(refusal.message.replacen(field, own, 1)).with_detail("field", own))
    };
    let fits = schema::validate(&schema::compile(&schema::of::<Definition>()), &serde_json::json!(definition));
    fits.and_then(|()| definition.check(Utc::now())).map_err(renamed)?;
    if let Some(budget) = definition.budget.as_ref().filter(|budget| budget.currency != "usd") {
        warnings.push(format!(
            "costs are in dollars; until `crewbus price rate {} USD` says otherwise, one counts as one",
            budget.currency
        ));
    }
    Ok(Ok((definition, format)))
}

/// From the repository's root if it is inside, so that it means the same in every clone.
pub fn recorded_path(path: &Path) -> String {
    let whole = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    ROOT.as_ref().and_then(|root| whole.strip_prefix(root).ok()).unwrap_or(&whole).display().to_string()
}

pub fn from_record(path: &str) -> PathBuf {
    ROOT.as_ref().map_or_else(|| path.into(), |root| root.join(path))
}

/// Markdown with front matter, or YAML with a `text`. Its `eval_suite` is a path from its own folder.
pub fn prompts(paths: &[PathBuf]) -> Result<Found<Prompt>> {
    gather(files(paths, &["md", "yml", "yaml"])?, |path, is_named, _| {
        if !is_named && (!mentions(path, &["prompt_id"]) || !is_markdown(path) && mentions(path, &["assertions:"])) {
            return Ok(Err("it is no prompt"));
        }
        let (text, file) = (text_of(path)?.replace("\r\n", "\n"), path.display().to_string());
        refuse_secrets(&text, &file)?;
        let mut document = match subagent::split(&text) {
            _ if !is_markdown(path) => Document::parse(&text, &file)?,
            Some((front, Some(body))) => {
                let mut document = Document::parse(&front, &file)?;
                document.fields.insert("text".to_owned(), body.into());
                document
            }
            _ => return Err(error_at_line(&file, 1, "begin it with prompt_id between two lines of ---").into()),
        };
        document.change(&["text"], |text| Some(text.as_str()?.trim().to_owned()));
        let mut prompt: Prompt = document.read()?;
        prompt.eval_suite =
            prompt.eval_suite.map(|suite| recorded_path(&path.with_file_name("").join(suite.replace('\\', "/"))));
        Ok(Ok(prompt))
    })
}

pub fn agents(paths: &[PathBuf]) -> Result<Found<SourcedDefinition>> {
    let mut found = gather(files(paths, &["yml", "yaml", "json", "md"])?, |path, is_named, warnings| {
        if path.file_name().is_some_and(|name| name.eq_ignore_ascii_case("skill.md")) {
            return Ok(Err("it is a skill; `crewbus skill add` reads it"));
        }
        if !is_named && !mentions(path, if is_markdown(path) { &["name:"] } else { &MARKS }) {
            return Ok(Err(if is_markdown(path) {
                "it has no front matter of a subagent"
            } else {
                "it is no agent's definition"
            }));
        }
        let read = read_definition(&text_of(path)?, path, is_named, warnings)?;
        Ok(read.map(|(definition, format)| SourcedDefinition {
            definition,
            format,
            definition_path: Some(recorded_path(path)),
        }))
    })?;
    found.items.sort_by_key(|filed| filed.definition.agent_id.case_folded());
    found.items.dedup();
    match found
        .items
        .windows(2)
        .find(|pair| pair[0].definition.agent_id.case_folded() == pair[1].definition.agent_id.case_folded())
    {
        Some([one, other]) => {
            let [one_path, other_path] = [one, other].map(|filed| filed.definition_path.clone().unwrap_or_default());
            let problem = format!("{one_path} and {other_path} both define {}; rename one", one.definition.agent_id);
            Err(Refusal::invalid("agent_id", problem).with_detail("file", other_path).into())
        }
        _ => Ok(found),
    }
}

pub fn tools(paths: &[PathBuf]) -> Result<Found<Tool>> {
    gather(files(paths, &["yml", "yaml", "json"])?, |path, is_named, _| {
        if !is_named && !mentions(path, &["tool_id"]) {
            return Ok(Err("it is no tool"));
        }
        let (text, file) = (text_of(path)?, path.display().to_string());
        refuse_secrets(&text, &file)?;
        let mut document = Document::parse(&text, &file)?;
        if !is_named && !document.has("tool_id") {
            return Ok(Err("it is no tool"));
        }
        document.change(&["tier", "pattern"], |word| Some(word.as_str()?.to_lowercase().replace('-', "_")));
        document.change(&["method"], |word| Some(word.as_str()?.to_uppercase()));
        document.spell_out(&["version"]);
        let tool: Tool = document.read()?;
        tool.check().map_err(|refusal| document.place(refusal))?;
        Ok(Ok(tool))
    })
}
