//! Reads the export of beads, an issue tracker. Each line is a JSON object that describes one issue, called a bead.

mod links;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crewbus_local::input::{error_at_line, json_problem};
use crewbus_protocol::{
    Code, Priority, Refusal, TaskId,
    delegation::{Add, ImportedTask},
    limits, schema,
};
use serde::Deserialize;
use serde_json::Value;

/// The types of bead that are not tasks.
const NON_TASK_TYPES: [&str; 4] = ["message", "agent", "role", "event"];
/// The reason for skipping a line that is not a task. Like the other reasons, it is a key in the command's JSON.
const NOT_WORK: &str = "not work";

/// What a beads file holds.
#[derive(Debug, Default, PartialEq)]
pub struct Backlog {
    pub tasks: Vec<ImportedTask>,
    /// How many lines were skipped for each reason.
    pub skipped: BTreeMap<&'static str, usize>,
    pub warnings: Vec<String>,
}

#[derive(Deserialize)]
struct Bead {
    id: TaskId,
    title: String,
    status: Option<String>,
    priority: Option<Value>,
    issue_type: Option<String>,
    description: Option<String>,
    design: Option<String>,
    notes: Option<String>,
    acceptance_criteria: Option<String>,
    dependencies: Option<Vec<Dependency>>,
}

#[derive(Deserialize)]
struct Dependency {
    depends_on_id: String,
    #[serde(rename = "type")]
    kind: String,
}

/// A task to import, before its dependencies are resolved.
struct Row {
    line: usize,
    task: ImportedTask,
    dependencies: Vec<Dependency>,
}

/// Where a bead is.
struct BeadPosition {
    line: usize,
    /// The index of its row, or `None` if it is skipped.
    row: Option<usize>,
}

/// A line of the file, for error messages.
#[derive(Clone, Copy)]
struct Location<'a> {
    file: &'a str,
    line: usize,
}

impl Location<'_> {
    fn error(self, problem: &str) -> Refusal {
        error_at_line(self.file, self.line, problem)
    }

    fn invalid_field(self, field: &str, problem: &str) -> Refusal {
        self.error(&format!("{field}: {problem}")).with_detail("field", field)
    }
}

pub fn read(text: &str, file: &str) -> Result<Backlog, Refusal> {
    let mut backlog = Backlog::default();
    let mut rows = Vec::new();
    let mut positions = HashMap::new();
    for (line, line_text) in (1..).zip(text.lines()) {
        if line_text.trim().is_empty() {
            continue;
        }
        let location = Location { file, line };
        let Some(bead) = parse_line(line_text, location)? else {
            *backlog.skipped.entry(NOT_WORK).or_default() += 1;
            continue;
        };

        let id = bead.id.to_string();
        let mut position = BeadPosition { line, row: None };
        if let Some(reason) = bead.reason_to_skip() {
            *backlog.skipped.entry(reason).or_default() += 1;
        } else {
            position.row = Some(rows.len());
            rows.push(bead.into_row(location)?);
        }
        if let Some(first) = positions.insert(id.clone(), position) {
            return Err(location.error(&format!("the id {id} is also on line {}", first.line)));
        }
    }

    let mut links = links::resolve(&mut rows, &positions, file, &mut backlog.warnings)?;
    links::inherit_blockers(&rows, &mut links, file, &mut backlog.warnings)?;

    let ids_of = |indexes: &BTreeSet<usize>| indexes.iter().map(|index| rows[*index].task.id.clone()).collect();
    for (row, row_links) in rows.iter().zip(&links) {
        let mut imported = row.task.clone();
        imported.task.after = ids_of(&row_links.blockers);
        imported.parents = ids_of(&row_links.parents);
        backlog.tasks.push(imported);
    }
    Ok(backlog)
}

/// Returns `None` for a memory, which is a note that beads keeps in the same file.
fn parse_line(text: &str, location: Location) -> Result<Option<Bead>, Refusal> {
    let value: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| location.error(&format!("this is not a JSON object on one line: {}", json_problem(&error))))?;
    if value["_type"].as_str().is_some_and(|kind| normalize(kind) == "memory") {
        return Ok(None);
    }

    let bead = schema::read(&value).map_err(|refusal| {
        let message = location.error(refusal.message.trim_start_matches("body: ")).message;
        Refusal { message, ..refusal }.with_detail("file", location.file).with_detail("line", location.line)
    })?;
    Ok(Some(bead))
}

/// Gives a keyword one spelling: `In_Progress` and `in progress` both become `in-progress`.
fn normalize(keyword: &str) -> String {
    keyword.trim().to_ascii_lowercase().replace(['_', ' '], "-")
}

impl Bead {
    fn status(&self) -> String {
        normalize(self.status.as_deref().unwrap_or("open"))
    }

    fn reason_to_skip(&self) -> Option<&'static str> {
        let issue_type = normalize(self.issue_type.as_deref().unwrap_or_default());
        match self.status().as_str() {
            "closed" => Some("closed"),
            "tombstone" => Some("deleted"),
            _ if NON_TASK_TYPES.contains(&issue_type.as_str()) => Some(NOT_WORK),
            _ => None,
        }
    }

    /// A priority is a number from 0 to 4, which may be written as `1`, `1.0`, `"1"` or `"P1"`.
    fn priority(&self) -> Option<Priority> {
        let text = match &self.priority {
            None => return Some(Priority::Normal),
            Some(Value::String(text)) => normalize(text),
            Some(other) => other.to_string(),
        };
        match text.trim_start_matches('p').trim_end_matches(".0") {
            "0" => Some(Priority::Critical),
            "1" => Some(Priority::High),
            "2" => Some(Priority::Normal),
            "3" | "4" => Some(Priority::Low),
            _ => None,
        }
    }

    /// The description, the design and the notes, as paragraphs of one text.
    fn context(&self) -> Option<String> {
        let fields = [self.description.as_deref(), self.design.as_deref(), self.notes.as_deref()];
        let paragraphs: Vec<_> = fields.into_iter().flatten().filter(|text| !text.trim().is_empty()).collect();
        if paragraphs.is_empty() { None } else { Some(paragraphs.join("\n\n")) }
    }

    fn into_row(self, location: Location) -> Result<Row, Refusal> {
        let deferred = match self.status().as_str() {
            "open" | "in-progress" | "blocked" | "hooked" => false,
            "deferred" | "pinned" => true,
            other => {
                let problem = format!(
                    "{other:?} is not one of open, in_progress, blocked, hooked, deferred, pinned, closed, tombstone"
                );
                return Err(location.invalid_field("status", &problem));
            }
        };
        let Some(priority) = self.priority() else {
            return Err(location.invalid_field("priority", "write 0 (the highest) to 4"));
        };
        let title = self.title.trim().to_owned();
        if title.is_empty() {
            return Err(location.invalid_field("title", "it is empty"));
        }

        let context = self.context();
        let criteria = self.acceptance_criteria;
        check_length("title", Some(&title), limits::MAX_TITLE_CHARS, location)?;
        check_length("description", context.as_deref(), limits::MAX_CONTEXT_CHARS, location)?;
        check_length("acceptance_criteria", criteria.as_deref(), limits::MAX_NOTE_CHARS, location)?;

        let add = Add { title, context, criteria, priority: Some(priority), ..Add::default() };
        let task = ImportedTask { id: self.id, task: add, parents: Vec::new(), deferred };
        Ok(Row { line: location.line, task, dependencies: self.dependencies.unwrap_or_default() })
    }
}

fn check_length(field: &str, text: Option<&str>, max_chars: usize, location: Location) -> Result<(), Refusal> {
    if text.is_some_and(|text| text.chars().count() > max_chars) {
        let problem = format!("it is over {max_chars} characters; shorten it");
        return Err(Refusal { code: Code::TooLarge, ..location.invalid_field(field, &problem) });
    }
    Ok(())
}
