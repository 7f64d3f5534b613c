//! Reads a beads file: one JSON object per line and task.
//!
//! In beads a child does not wait for its parent, but is held while the parent is blocked. Here a parent waits for its
//! children. So each child is given its ancestors' blockers, except where that would close a cycle.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crewbus_local::input::{error_at_line, json_problem};
use crewbus_protocol::{
    Code, Priority, Refusal, TaskId,
    delegation::{Add, ImportedTask},
    limits,
};
use petgraph::{
    algo::{DfsSpace, has_path_connecting, kosaraju_scc},
    graph::{DiGraph, NodeIndex},
};
use serde::Deserialize;
use serde_json::Value;

const NOT_WORK: [&str; 4] = ["message", "agent", "role", "event"];
const MAX_ANCESTORS: usize = 100;
/// Each inherited blocker that lies on a cycle costs a search of the graph. Past this many, the rest are left out unsearched.
const MAX_SEARCHES: usize = 1_000;

#[derive(Debug, Default, PartialEq)]
pub struct Graph {
    pub tasks: Vec<ImportedTask>,
    /// A count for each reason.
    pub skipped: BTreeMap<String, usize>,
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

/// A word, however it was typed.
fn word(text: &str) -> String {
    text.trim().to_ascii_lowercase().replace(['_', ' '], "-")
}

fn priority(value: Option<&Value>) -> Option<Priority> {
    let text = value.map_or("2".to_owned(), |value| value.as_str().map_or_else(|| value.to_string(), word));
    match text.trim_start_matches('p').trim_end_matches(".0") {
        "0" => Some(Priority::Critical),
        "1" => Some(Priority::High),
        "2" => Some(Priority::Normal),
        "3" | "4" => Some(Priority::Low),
        _ => None,
    }
}

/// One line of the file.
struct Row {
    line: usize,
    task: ImportedTask,
    dependencies: Vec<Dependency>,
}

/// The task without its links, or else why it is skipped.
fn convert(bead: Bead, line: usize, file: &str) -> Result<Result<Row, &'static str>, Refusal> {
    let bad = |field: &str, problem: String| {
        error_at_line(file, line, format!("{field}: {problem}")).with_detail("field", field)
    };
    let status = word(bead.status.as_deref().unwrap_or("open"));
    match status.as_str() {
        "closed" => return Ok(Err("closed")),
        "tombstone" => return Ok(Err("deleted")),
        _ if NOT_WORK.contains(&word(bead.issue_type.as_deref().unwrap_or_default()).as_str()) => {
            return Ok(Err("not work"));
        }
        "open" | "in-progress" | "blocked" | "hooked" | "deferred" | "pinned" => {}
        _ => {
            return Err(bad(
                "status",
                format!(
                    "{status:?} is not one of open, in_progress, blocked, hooked, deferred, pinned, closed, tombstone"
                ),
            ));
        }
    }
    let priority =
        priority(bead.priority.as_ref()).ok_or_else(|| bad("priority", "write 0 (the highest) to 4".to_owned()))?;
    let parts =
        [bead.description, bead.design, bead.notes].into_iter().flatten().filter(|text| !text.trim().is_empty());
    let context = Some(parts.collect::<Vec<_>>().join("\n\n")).filter(|text| !text.is_empty());
    let (title, criteria) = (bead.title.trim().to_owned(), bead.acceptance_criteria);
    if title.is_empty() {
        return Err(bad("title", "it is empty".to_owned()));
    }
    let texts = [
        ("title", Some(&title), limits::MAX_TITLE_CHARS),
        ("description", context.as_ref(), limits::MAX_CONTEXT_CHARS),
        ("acceptance_criteria", criteria.as_ref(), limits::MAX_NOTE_CHARS),
    ];
    if let Some((field, _, limit)) =
        texts.into_iter().find(|(_, text, limit)| text.is_some_and(|text| text.chars().count() > *limit))
    {
        return Err(Refusal {
            code: Code::TooLarge,
            ..bad(field, format!("it is over {limit} characters; shorten it"))
        });
    }
    let deferred = matches!(status.as_str(), "deferred" | "pinned");
    let task = Add { title, context, criteria, priority: Some(priority), ..Add::default() };
    let task = ImportedTask { id: bead.id, task, parents: Vec::new(), deferred };
    Ok(Ok(Row { line, task, dependencies: bead.dependencies.unwrap_or_default() }))
}

pub fn read(text: &str, file: &str) -> Result<Graph, Refusal> {
    let (mut graph, mut rows) = (Graph::default(), Vec::new());
    // Each id's line, and its row if it is imported.
    let mut known: HashMap<String, (usize, Option<usize>)> = HashMap::new();
    for (text, line) in text.lines().zip(1..).filter(|(text, _)| !text.trim().is_empty()) {
        let value: Value = serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(|error| {
            error_at_line(file, line, format!("this is not a JSON object on one line: {}", json_problem(&error)))
        })?;
        if value["_type"].as_str().is_some_and(|kind| word(kind) == "memory") {
            *graph.skipped.entry("not work".to_owned()).or_default() += 1;
            continue;
        }
        let bead: Bead = crewbus_protocol::schema::read(&value).map_err(|refusal| Refusal {
            message: error_at_line(file, line, refusal.message.trim_start_matches("body: ")).message,
            ..refusal.with_detail("file", file).with_detail("line", line)
        })?;
        let (id, row) = (bead.id.to_string(), convert(bead, line, file)?);
        if let Some((first, _)) = known.insert(id.clone(), (line, row.is_ok().then_some(rows.len()))) {
            return Err(error_at_line(file, line, format!("the id {id} is also on line {first}")));
        }
        match row {
            Ok(row) => rows.push(row),
            Err(why) => *graph.skipped.entry(why.to_owned()).or_default() += 1,
        }
    }
    let mut links = link(&mut rows, &known, file, &mut graph.warnings)?;
    inherit(&rows, &mut links, file, &mut graph.warnings)?;
    let ids = |indexes: &BTreeSet<usize>| indexes.iter().map(|index| rows[*index].task.id.clone()).collect();
    graph.tasks = rows
        .iter()
        .zip(&links)
        .map(|(row, links)| {
            let task = Add { after: ids(&links.after), ..row.task.task.clone() };
            ImportedTask { task, parents: ids(&links.parents), ..row.task.clone() }
        })
        .collect();
    Ok(graph)
}

/// By row.
#[derive(Clone, Default)]
struct Links {
    after: BTreeSet<usize>,
    parents: BTreeSet<usize>,
}

/// A link to a skipped task is dropped: that one is finished, or was never work.
fn link(
    rows: &mut [Row],
    known: &HashMap<String, (usize, Option<usize>)>,
    file: &str,
    warnings: &mut Vec<String>,
) -> Result<Vec<Links>, Refusal> {
    let mut links = vec![Links::default(); rows.len()];
    let (mut children, mut waits_for_children) = (HashMap::<&str, Vec<usize>>::new(), Vec::new());
    for (index, Row { line, task, dependencies }) in rows.iter_mut().enumerate() {
        for Dependency { depends_on_id: other, kind } in dependencies {
            let (kind, target) = (word(kind), known.get(other).map(|(_, row)| *row));
            match (kind.as_str(), target) {
                ("blocks", Some(target)) => links[index].after.extend(target),
                ("parent-child", Some(target)) => {
                    links[index].parents.extend(target);
                    children.entry(other).or_default().push(index);
                }
                ("waits-for", Some(_)) => waits_for_children.push((index, other.as_str())),
                ("blocks" | "parent-child" | "waits-for", None) if !other.starts_with("external:") => {
                    return Err(error_at_line(
                        file,
                        *line,
                        format!("{} depends on {other}, which is not in the file; add it or drop the link", task.id),
                    ));
                }
                ("blocks" | "waits-for" | "conditional-blocks", _) => {
                    task.deferred = true;
                    warnings.push(format!(
                        "{} has a {kind} link to {other} that crewbus cannot follow, so it waits for `crewbus task \
                         reopen`",
                        task.id
                    ));
                }
                _ => {}
            }
        }
    }
    for (index, parent) in waits_for_children {
        links[index].after.extend(children.get(parent).into_iter().flatten().filter(|child| **child != index));
    }
    Ok(links)
}

fn inherit(rows: &[Row], links: &mut [Links], file: &str, warnings: &mut Vec<String>) -> Result<(), Refusal> {
    let mut inherited = Vec::new();
    for (index, row) in rows.iter().enumerate() {
        let (mut ancestors, mut open) = (BTreeSet::new(), vec![index]);
        while let Some(below) = open.pop().filter(|_| ancestors.len() <= MAX_ANCESTORS) {
            open.extend(links[below].parents.iter().filter(|parent| ancestors.insert(**parent)));
        }
        let blockers: BTreeSet<_> = ancestors
            .iter()
            .flat_map(|ancestor| &links[*ancestor].after)
            .filter(|blocker| !links[index].after.contains(blocker))
            .collect();
        if ancestors.len() > MAX_ANCESTORS || blockers.len() + links[index].after.len() > limits::MAX_BLOCKERS {
            let problem =
                format!("{} has over {MAX_ANCESTORS} ancestors or {} blockers", row.task.id, limits::MAX_BLOCKERS);
            return Err(Refusal { code: Code::TooLarge, ..error_at_line(file, row.line, problem) });
        }
        inherited.extend(blockers.into_iter().map(|blocker| (index, *blocker)));
    }

    let node = NodeIndex::<u32>::new;
    let mut waits = DiGraph::<(), ()>::new();
    rows.iter().for_each(|_| _ = waits.add_node(()));
    for (index, links) in links.iter().enumerate() {
        waits.extend_with_edges(links.after.iter().map(|blocker| (node(index), node(*blocker))));
        waits.extend_with_edges(links.parents.iter().map(|parent| (node(*parent), node(index))));
    }
    // Only a link inside a strongly connected part of the whole could close a cycle, and nearly none is.
    let (mut whole, mut part) = (waits.clone(), vec![0; rows.len()]);
    whole.extend_with_edges(inherited.iter().map(|(child, blocker)| (node(*child), node(*blocker))));
    kosaraju_scc(&whole)
        .iter()
        .enumerate()
        .for_each(|(n, members)| members.iter().for_each(|member| part[member.index()] = n));
    let (mut space, mut searches) = (DfsSpace::new(&waits), 0..MAX_SEARCHES);
    for (child, blocker) in inherited {
        if part[child] == part[blocker]
            && (searches.next().is_none() || has_path_connecting(&waits, node(blocker), node(child), Some(&mut space)))
        {
            let (child, blocker) = (&rows[child].task.id, &rows[blocker].task.id);
            warnings.push(format!(
                "{child} does not inherit its ancestor's blocker {blocker}, since they would wait for each other"
            ));
        } else {
            waits.add_edge(node(child), node(blocker), ());
            links[child].after.insert(blocker);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    fn bead(id: &str, status: &str, links: &[(&str, &str)]) -> String {
        let links: Vec<_> =
            links.iter().map(|(kind, other)| json!({ "issue_id": id, "depends_on_id": other, "type": kind })).collect();
        json!({ "id": id, "title": id, "status": status, "priority": 1, "dependencies": links }).to_string()
    }

    fn after<'a>(graph: &'a Graph, id: &str) -> Vec<&'a str> {
        graph.tasks.iter().find(|task| task.id.as_str() == id).unwrap().task.after.iter().map(TaskId::as_str).collect()
    }

    #[test]
    fn children_inherit_blockers_unless_that_closes_a_cycle() {
        let lines = [
            bead("epic.1", "open", &[("parent-child", "epic"), ("blocks", "old"), ("related", "nowhere")]),
            bead("epic.2", "In_Progress", &[("parent-child", "epic")]),
            bead("epic", "open", &[("blocks", "design")]),
            bead("design", "open", &[("blocks", "epic.2")]),
            bead("old", "closed", &[]),
            bead("then", "open", &[("waits-for", "epic")]),
            bead("rescue", "open", &[("conditional-blocks", "epic")]),
            json!({ "_type": "memory", "key": "k" }).to_string(),
        ];
        let graph = read(&lines.join("\n"), "f").unwrap();
        assert_eq!(
            [after(&graph, "epic.1"), after(&graph, "epic.2"), after(&graph, "then")],
            [vec!["design"], vec![], vec!["epic.1", "epic.2"]]
        );
        assert_eq!(graph.skipped, BTreeMap::from([("closed".to_owned(), 1), ("not work".to_owned(), 1)]));
        assert_eq!(graph.warnings.len(), 2, "{:?}", graph.warnings);
        assert!(graph.tasks.last().unwrap().deferred);
        assert_eq!(read(&format!("\r\n{}\r\n\r\n", lines.join("\r\n")), "f"), Ok(graph));
    }

    #[test]
    fn a_broken_line_is_named_with_its_cause() {
        for (second, cause) in [
            ("{\"id\": \"b\", ".to_owned(), "not a JSON object"),
            (json!({ "id": "b" }).to_string(), "missing field `title`"),
            (json!({ "id": "b", "title": 7 }).to_string(), "title: invalid type"),
            (json!({ "id": "b", "title": "b", "priority": 9 }).to_string(), "priority: write 0"),
            (bead("b", "finished", &[]), "\"finished\" is not one of"),
            (bead("a", "open", &[]), "also on line 1"),
            (bead("b", "open", &[("blocks", "c")]), "not in the file"),
        ] {
            let refusal = read(&format!("{}\n{second}", bead("a", "open", &[])), "f").unwrap_err();
            assert!(refusal.message.starts_with("f, line 2: ") && refusal.message.contains(cause), "{refusal}");
            assert_eq!(refusal.details["line"], 2);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn inheriting_never_makes_a_cycle(edges in prop::collection::vec((0..8u32, 0..8u32, any::<bool>()), 0..20)) {
            // Each task waits only for higher numbers, as a blocker or as a child, so the file itself has no cycle.
            let edges: Vec<_> = edges.into_iter().filter(|(a, b, _)| a < b).collect();
            let lines = (0..8).map(|n| {
                let links = edges.iter().filter_map(|(a, b, blocks)| match blocks {
                    true => (*a == n).then(|| ("blocks", b.to_string())),
                    false => (*b == n).then(|| ("parent-child", a.to_string())),
                });
                let links: Vec<_> = links.collect();
                bead(&n.to_string(), "open", &links.iter().map(|(kind, id)| (*kind, id.as_str())).collect::<Vec<_>>())
            });
            let graph = read(&lines.collect::<Vec<_>>().join("\n"), "f").unwrap();
            let n = |id: &TaskId| id.as_str().parse::<u32>().unwrap();
            let waits = graph.tasks.iter().flat_map(|task| {
                let after = task.task.after.iter().map(|blocker| (n(&task.id), n(blocker)));
                after.chain(task.parents.iter().map(|parent| (n(parent), n(&task.id))))
            });
            prop_assert!(!petgraph::algo::is_cyclic_directed(&DiGraph::<(), ()>::from_edges(waits)));
        }
    }
}
