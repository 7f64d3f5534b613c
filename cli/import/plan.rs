//! Reads a plan: a graph of tasks in YAML, with the assumptions that they rest on.

use std::{collections::BTreeSet, fmt, path::Path};

use anyhow::Result;
use crewbus_local::{
    input::{error_at_line, read_text},
    time::{millis, parse_due_date, parse_duration},
};
use crewbus_nats::Client;
use crewbus_protocol::{
    AssumptionId, Code, Refusal, Repository, Resource,
    delegation::{Add, Import, ImportedTask},
    limits,
    memory::{self, Assume},
    pluralize,
};
use crewbus_repo::{Project, block_on, checks::CheckResolver, config::Config};
use crewbus_views::text::joined;
use serde::{
    Deserialize, Deserializer,
    de::{SeqAccess, Visitor, value::SeqAccessDeserializer},
};
use serde_saphyr::Spanned;

use crate::{import::definitions::document::in_plain_words, session::Session};

const MAX_BYTES: usize = 2 * limits::MIB;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Plan {
    /// For each task that has no date of its own.
    due: Option<Spanned<String>>,
    #[serde(default)]
    assumptions: Vec<Assumption>,
    tasks: Vec<Spanned<Task>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Assumption {
    id: AssumptionId,
    claim: String,
    method: Option<String>,
    blast_radius: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Task {
    id: String,
    title: String,
    #[serde(default)]
    after: Words,
    parent: Option<String>,
    #[serde(default)]
    files: Words,
    check: Option<String>,
    criteria: Option<String>,
    context: Option<String>,
    priority: Option<String>,
    to: Option<String>,
    scope: Option<String>,
    #[serde(default)]
    needs: Words,
    #[serde(default)]
    assumes: Words,
    estimate: Option<String>,
    ttl: Option<String>,
    due: Option<String>,
}

/// A list, or its one item alone.
#[derive(Default)]
struct Words(Vec<String>);

impl<'de> Deserialize<'de> for Words {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de> Visitor<'de> for Words {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a word, or a list such as [a, b]")
    }

    fn visit_str<E>(self, word: &str) -> Result<Self, E> {
        Ok(Self(vec![word.to_owned()]))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Self, E> {
        Ok(Self(vec![number.to_string()]))
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items)).map(Self)
    }
}

/// A task, and its line in the file.
type Placed = (usize, ImportedTask);

/// What a plan's words are read against.
struct Setting {
    repository: Option<Repository>,
    checks: Option<CheckResolver>,
    config: Config,
}

fn one<T>(field: &str, text: Option<&String>, read: impl Fn(&str) -> Result<T, String>) -> Result<Option<T>, String> {
    text.map(|text| read(text.trim()).map_err(|why| format!("{field}: {why}"))).transpose()
}

fn each<T>(field: &str, Words(words): &Words, read: impl Fn(&str) -> Result<T, String>) -> Result<Vec<T>, String> {
    words.iter().filter_map(|word| one(field, Some(word), &read).transpose()).collect()
}

impl Setting {
    fn here() -> Result<Self> {
        let project = crate::paths::here()?;
        Ok(Self {
            config: project.as_ref().map(Project::draft_config).transpose()?.unwrap_or_default(),
            repository: project.as_ref().map(|project| block_on(async || project.repository().await)).transpose()?,
            checks: project
                .as_ref()
                .map(|project| block_on(async || CheckResolver::load(project).await))
                .transpose()?,
        })
    }

    fn resource(&self, text: &str) -> Result<Resource, String> {
        match &self.repository {
            _ if Resource::has_class(text) => text.parse(),
            _ if text.contains(", ") && !text.contains('{') => Err(format!("{text} looks like a list; put it in [ ]")),
            Some(repository) => Resource::file(repository, text),
            None => Err(format!("{text} is a path, so apply the plan from inside its repository")),
        }
    }

    fn task(&self, task: Task) -> Result<ImportedTask, String> {
        let (check, check_command) =
            CheckResolver::resolve(self.checks.as_ref(), task.check).map_err(|refusal| refusal.message)?;
        let add = Add {
            to: one("to", task.to.as_ref(), str::parse)?,
            needs: each("needs", &task.needs, str::parse)?,
            scope: one("scope", task.scope.as_ref(), str::parse)?,
            after: each("after", &task.after, str::parse)?,
            parent: one("parent", task.parent.as_ref(), str::parse)?,
            files: each("files", &task.files, |text| self.resource(text))?
                .into_iter()
                .filter(|file| !(file.is_file() && self.config.is_generated(file.short())))
                .collect(),
            priority: one("priority", task.priority.as_ref(), str::parse)?,
            ttl_ms: millis(one("ttl", task.ttl.as_ref(), parse_duration)?),
            assumes: each("assumes", &task.assumes, str::parse)?,
            estimate_ms: millis(one("estimate", task.estimate.as_ref(), parse_duration)?),
            due: one("due", task.due.as_ref(), parse_due_date)?,
            title: task.title.trim().to_owned(),
            repository: self.repository.clone(),
            criteria: task.criteria,
            context: task.context,
            check,
            check_command,
        };
        let id = task.id.trim().parse().map_err(|why| format!("id: {why}"))?;
        Ok(ImportedTask { id, task: add, parents: Vec::new(), deferred: false })
    }

    fn read(&self, text: &str, file: &str) -> Result<(Vec<Assume>, Vec<Placed>), Refusal> {
        let Plan { due, assumptions, tasks } = serde_saphyr::from_str(text).map_err(|error| {
            error_at_line(file, error.location().map_or(1, |at| at.line() as usize), in_plain_words(&error))
        })?;
        let due = due.map(|due| {
            parse_due_date(&due.value)
                .map_err(|why| error_at_line(file, due.referenced.line() as usize, format!("due: {why}")))
        });
        let (due, mut seen, mut all) = (due.transpose()?, BTreeSet::new(), Vec::new());
        for Spanned { value, referenced, .. } in tasks {
            let line = referenced.line() as usize;
            let mut task = self.task(value).map_err(|why| error_at_line(file, line, why))?;
            if !seen.insert(task.id.clone()) {
                return Err(error_at_line(file, line, format!("id: {} appears twice", task.id)));
            }
            task.task.due = task.task.due.or(due);
            all.push((line, task));
        }
        let assume = |Assumption { id, claim, method, blast_radius }| Assume {
            id,
            claim,
            category: None,
            method,
            blast_radius,
            fresh_ms: None,
        };
        Ok((assumptions.into_iter().map(assume).collect(), all))
    }
}

/// Refuses the ids that name no assumption. On the wire they would make new ones, and a slip would rest a task on nothing.
pub async fn require_assumptions<'a>(
    client: &Client,
    ids: impl IntoIterator<Item = &'a AssumptionId>,
) -> Result<(), Refusal> {
    for id in BTreeSet::from_iter(ids) {
        client.call(&memory::Show { id: id.clone() }).await?;
    }
    Ok(())
}

pub fn check(text: &str, file: &str) -> Result<()> {
    Ok(Setting::here()?.read(text, file).map(drop)?)
}

pub async fn apply(path: &Path, client: &Client, session: &Session) -> Result<()> {
    let file = path.display().to_string();
    let (assumptions, tasks) = Setting::here()?.read(&read_text(path, MAX_BYTES)?, &file)?;
    let (lines, tasks): (Vec<_>, Vec<_>) = tasks.into_iter().unzip();
    let unwritten =
        tasks.iter().flat_map(|one| &one.task.assumes).filter(|id| !assumptions.iter().any(|own| own.id == **id));
    require_assumptions(client, unwritten).await?;
    let request = Import { tasks, update: true };
    let reply = client.call(&request).await.map_err(|refusal| {
        let place = refusal
            .details
            .get("field")
            .and_then(|field| field.as_str()?.split(['.', '[', ']']).nth(1)?.parse::<usize>().ok());
        match (refusal.code, place.and_then(|place| lines.get(place))) {
            (Code::Unavailable, _) => refusal,
            (_, Some(line)) => error_at_line(&file, *line, refusal),
            (_, None) => Refusal { message: format!("nothing of {file} was applied: {refusal}"), ..refusal },
        }
    })?;
    for assumption in &assumptions {
        client.call(assumption).await?;
    }
    session.show(&reply, |reply| {
        let (added, unchanged) = (pluralize(reply.imported, "task"), reply.skipped - reply.busy.len());
        let busy = (!reply.busy.is_empty())
            .then(|| format!("\nNot changed while being worked on: {}. Apply it again later.", joined(&reply.busy)));
        format!(
            "Added {added}, changed {} and left {unchanged}. `crewbus task graph` shows them.{}",
            reply.updated,
            busy.unwrap_or_default()
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Vec<ImportedTask>, Refusal> {
        let setting = Setting { repository: Some("r".parse().unwrap()), checks: None, config: Config::default() };
        Ok(setting.read(text, "plan.yml")?.1.into_iter().map(|(_, task)| task).collect())
    }

    #[test]
    fn it_reads_the_same_however_it_is_spelled() {
        let clean = "due: 2027-01-15\ntasks:\n- {id: '1', title: A}\n- id: b\n  title: B\n  after: ['1']\n  priority: \
                     high\n  files: [src]\n  context: |\n    one\n    two\n";
        let loose = clean
            .replace("['1']", "1")
            .replace("'1'", "1")
            .replace("high", "High")
            .replace("[src]", "./src/")
            .replace("2027-01-15", "2027/01/15");
        assert_eq!(read(&loose.replace('\n', "\r\n")).unwrap(), read(clean).unwrap());
    }

    #[test]
    fn a_mistake_is_reported_with_its_line() {
        for (text, expected) in [
            ("tasks:\n- id: a\n  title: A\n  afer: b", "line 4: unknown field `afer`"),
            ("tasks:\n- {id: a, title: A}\n- {id: a, title: B}", "line 3: id: a appears twice"),
            ("tasks:\n- {id: a, title: A}\n\n- {id: b, title: B, due: 03/04/2027}", "line 4: due:"),
            ("tasks:\n- id: a\n  title: A\n  files: a.rs, b.rs", "looks like a list"),
        ] {
            let refusal = read(text).unwrap_err();
            assert!(refusal.message.contains(expected), "{refusal}");
        }
    }
}
