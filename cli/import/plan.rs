//! Reads a plan: a YAML file of tasks, the dependencies between them, and the assumptions that they depend on.
//!
//! Unlike the other files, a plan is read straight into its types, and not through a JSON value. Only then does the
//! parser keep the text of an unquoted value, so that `id: 1.10` stays `1.10`.

use std::{collections::BTreeSet, fmt, path::Path};

use anyhow::Result;
use crewbus_local::{
    input::{error_at_line, read_text},
    time::{millis, parse_due_date, parse_duration},
};
use crewbus_protocol::{
    AssumptionId, Refusal, Resource, Target, Timestamp,
    delegation::{Add, ImportedTask},
    limits,
    memory::Assume,
};
use crewbus_repo::{checks::CheckResolver, config::Config};
use serde::{
    Deserialize, Deserializer,
    de::{SeqAccess, Visitor, value::SeqAccessDeserializer},
};
use serde_saphyr::Spanned;

use super::yaml::{self, LineIndex};
use crate::target;

const MAX_PLAN_BYTES: usize = 2 * limits::MIB;

/// A plan, ready to be sent to the bus.
#[derive(Debug, Default)]
pub struct Plan {
    pub assumptions: Vec<Assume>,
    pub tasks: Vec<ImportedTask>,
    /// The line in the file of each of `tasks`.
    pub task_lines: Vec<usize>,
}

/// Reads plans. It holds what it needs of the current project to resolve their paths and checks.
#[derive(Default)]
pub struct PlanReader {
    target: Option<Target>,
    checks: Option<CheckResolver>,
    config: Config,
}

impl PlanReader {
    /// Outside a repository, the reader refuses a plan that names files.
    pub async fn for_current_project() -> Result<Self> {
        let Some(project) = target::users_project().await? else { return Ok(Self::default()) };
        let config = project.draft_config()?;
        let target = target::for_new_tasks().await?;
        let checks = CheckResolver::load(&project).await?;
        Ok(Self { target, checks: Some(checks), config })
    }

    pub fn read_file(&self, path: &Path) -> Result<Plan> {
        let text = read_text(path, MAX_PLAN_BYTES)?;
        Ok(self.read(&text, &path.display().to_string())?)
    }

    /// Reads a plan's text. `file` is for error messages.
    pub fn read(&self, text: &str, file: &str) -> Result<Plan, Refusal> {
        let written: PlanFile = serde_saphyr::from_str(text)
            .map_err(|error| error_at_line(file, yaml::error_line(&error), yaml::error_message(&error)))?;
        let default_due = written.default_due(file)?;
        // `Spanned<TaskEntry>` would give the lines too, but it compiles the task's deserializer seven times.
        let lines = LineIndex::parse(text, serde_saphyr::options! { reject_non_finite_typeless_float: false });

        let mut plan = Plan::default();
        let mut seen_ids = BTreeSet::new();
        for (index, entry) in written.tasks.into_iter().enumerate() {
            let line = lines.line_of_item("tasks", index);
            let task = self.convert_task(entry, default_due).map_err(|problem| error_at_line(file, line, problem))?;
            if !seen_ids.insert(task.id.clone()) {
                return Err(error_at_line(file, line, format!("id: {} appears twice", task.id)));
            }
            plan.tasks.push(task);
            plan.task_lines.push(line);
        }

        for AssumptionEntry { id, claim, method, blast_radius } in written.assumptions {
            plan.assumptions.push(Assume { id, claim, category: None, method, blast_radius, fresh_ms: None });
        }
        Ok(plan)
    }

    fn convert_task(&self, entry: TaskEntry, default_due: Option<Timestamp>) -> Result<ImportedTask, String> {
        let check = CheckResolver::resolve(self.checks.as_ref(), entry.check).map_err(|refusal| refusal.message)?;
        let add = Add {
            to: parse_optional("to", entry.to, str::parse)?,
            needs: parse_each("needs", entry.needs, str::parse)?,
            scope: parse_optional("scope", entry.scope, str::parse)?,
            after: parse_each("after", entry.after, str::parse)?,
            parent: parse_optional("parent", entry.parent, str::parse)?,
            files: self.leasable_resources(entry.files)?,
            priority: parse_optional("priority", entry.priority, str::parse)?,
            ttl_ms: millis(parse_optional("ttl", entry.ttl, parse_duration)?),
            assumes: parse_each("assumes", entry.assumes, str::parse)?,
            estimate_ms: millis(parse_optional("estimate", entry.estimate, parse_duration)?),
            due: parse_optional("due", entry.due, parse_due_date)?.or(default_due),
            title: entry.title.trim().to_owned(),
            criteria: entry.criteria,
            context: entry.context,
            check: check.name,
            check_command: check.command,
            changes_tests: entry.changes_tests,
            ..Add::default()
        };
        let id = parse_field("id", &entry.id, str::parse)?;
        Ok(ImportedTask { id, task: add.with_target(self.target.clone()), parents: Vec::new(), deferred: false })
    }

    /// A task's `files`, without the generated ones, which are never leased.
    fn leasable_resources(&self, files: OneOrMany) -> Result<Vec<Resource>, String> {
        let mut resources = parse_each("files", files, |text| self.parse_resource(text))?;
        resources.retain(|resource| !(resource.is_file() && self.config.is_generated(resource.short())));
        Ok(resources)
    }

    fn parse_resource(&self, text: &str) -> Result<Resource, String> {
        if Resource::has_class(text) {
            return text.parse();
        }
        // Inside braces, a comma is part of a glob.
        if text.contains(", ") && !text.contains('{') {
            return Err(format!("{text} looks like a list; put it in [ ]"));
        }
        match &self.target {
            Some(target) => Resource::file(&target.repository, text),
            None => Err(format!("{text} is a path, so apply the plan from inside its repository")),
        }
    }
}

/// Parses the text of a field. The error begins with the field's name.
fn parse_field<T>(field: &str, text: &str, parse: impl Fn(&str) -> Result<T, String>) -> Result<T, String> {
    parse(text.trim()).map_err(|problem| format!("{field}: {problem}"))
}

fn parse_optional<T>(
    field: &str,
    text: Option<String>,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<Option<T>, String> {
    text.map(|text| parse_field(field, &text, parse)).transpose()
}

fn parse_each<T>(field: &str, items: OneOrMany, parse: impl Fn(&str) -> Result<T, String>) -> Result<Vec<T>, String> {
    items.0.iter().map(|text| parse_field(field, text, &parse)).collect()
}

/// A plan as it is written.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PlanFile {
    /// The due date of each task that has none of its own.
    due: Option<Spanned<String>>,
    #[serde(default)]
    assumptions: Vec<AssumptionEntry>,
    tasks: Vec<TaskEntry>,
}

impl PlanFile {
    fn default_due(&self, file: &str) -> Result<Option<Timestamp>, Refusal> {
        let Some(due) = &self.due else { return Ok(None) };
        let line = due.referenced.line() as usize;
        let date =
            parse_due_date(&due.value).map_err(|problem| error_at_line(file, line, format!("due: {problem}")))?;
        Ok(Some(date))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct AssumptionEntry {
    id: AssumptionId,
    claim: String,
    method: Option<String>,
    blast_radius: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TaskEntry {
    id: String,
    title: String,
    #[serde(default)]
    after: OneOrMany,
    parent: Option<String>,
    #[serde(default)]
    files: OneOrMany,
    check: Option<String>,
    #[serde(default)]
    changes_tests: bool,
    criteria: Option<String>,
    context: Option<String>,
    priority: Option<String>,
    to: Option<String>,
    scope: Option<String>,
    #[serde(default)]
    needs: OneOrMany,
    #[serde(default)]
    assumes: OneOrMany,
    estimate: Option<String>,
    ttl: Option<String>,
    due: Option<String>,
}

/// A list of texts. A single item may be written without brackets.
#[derive(Default)]
struct OneOrMany(Vec<String>);

impl<'de> Deserialize<'de> for OneOrMany {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(OneOrManyVisitor)
    }
}

struct OneOrManyVisitor;

impl<'de> Visitor<'de> for OneOrManyVisitor {
    type Value = OneOrMany;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a word, or a list such as [a, b]")
    }

    fn visit_str<E>(self, text: &str) -> Result<OneOrMany, E> {
        Ok(OneOrMany(vec![text.to_owned()]))
    }

    fn visit_u64<E>(self, number: u64) -> Result<OneOrMany, E> {
        Ok(OneOrMany(vec![number.to_string()]))
    }

    fn visit_unit<E>(self) -> Result<OneOrMany, E> {
        Ok(OneOrMany::default())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<OneOrMany, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items)).map(OneOrMany)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<ImportedTask>, Refusal> {
        let reader = PlanReader {
            target: Some(Target { repository: "r".parse().unwrap(), repository_name: None, base: None }),
            ..PlanReader::default()
        };
        Ok(reader.read(text, "plan.yml")?.tasks)
    }

    #[test]
    fn it_reads_the_same_however_it_is_spelled() {
        let clean = "\
due: 2027-01-15
tasks:
- {id: '1', title: A}
- id: b
  title: B
  after: ['1']
  priority: high
  files: [src]
  context: |
    one
    two
";
        let loose = clean
            .replace("['1']", "1")
            .replace("'1'", "1")
            .replace("high", "High")
            .replace("[src]", "./src/")
            .replace("2027-01-15", "2027/01/15")
            .replace('\n', "\r\n");
        assert_eq!(read(&loose).unwrap(), read(clean).unwrap());
    }

    #[test]
    fn an_unquoted_number_keeps_its_text() {
        let tasks = read("tasks:\n- {id: 1.10, title: A}").unwrap();
        assert_eq!(tasks[0].id.as_str(), "1.10");
    }

    #[test]
    fn a_mistake_is_reported_with_its_line() {
        for (text, expected) in [
            ("tasks:\n- id: a\n  title: A\n  afer: b", "line 4: unknown field `afer`"),
            ("tasks:\n- {id: a, title: A}\n- {id: a, title: B}", "line 3: id: a appears twice"),
            ("tasks:\n- {id: a, title: 1e999}\n- {id: a, title: B}", "line 3: id: a appears twice"),
            ("tasks:\n- {id: a, title: A}\n\n- {id: b, title: B, due: 03/04/2027}", "line 4: due:"),
            ("tasks:\n- id: a\n  title: A\n  files: a.rs, b.rs", "looks like a list"),
        ] {
            let refusal = read(text).unwrap_err();
            assert!(refusal.message.contains(expected), "{refusal}");
        }
    }
}
