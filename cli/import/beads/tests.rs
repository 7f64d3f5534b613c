//! Tests of the beads reader.

use petgraph::{algo::is_cyclic_directed, graph::DiGraph};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::*;

/// One line of a file. Each link is its kind and the id of its target.
fn bead(id: &str, status: &str, links: &[(&str, &str)]) -> String {
    let links: Vec<_> =
        links.iter().map(|(kind, target)| json!({ "issue_id": id, "depends_on_id": target, "type": kind })).collect();
    json!({ "id": id, "title": id, "status": status, "priority": 1, "dependencies": links }).to_string()
}

fn blockers_of<'a>(backlog: &'a Backlog, id: &str) -> Vec<&'a str> {
    let imported = backlog.tasks.iter().find(|task| task.id.as_str() == id).unwrap();
    imported.task.after.iter().map(TaskId::as_str).collect()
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
    let backlog = read(&lines.join("\n"), "f").unwrap();

    assert_eq!(blockers_of(&backlog, "epic.1"), ["design"]);
    assert!(blockers_of(&backlog, "epic.2").is_empty());
    assert_eq!(blockers_of(&backlog, "then"), ["epic.1", "epic.2"]);
    assert_eq!(backlog.skipped, BTreeMap::from([("closed", 1), ("not work", 1)]));
    assert_eq!(backlog.warnings.len(), 2, "{:?}", backlog.warnings);
    assert!(backlog.tasks.last().unwrap().deferred);

    let saved_on_windows = format!("\r\n{}\r\n\r\n", lines.join("\r\n"));
    assert_eq!(read(&saved_on_windows, "f"), Ok(backlog));
}

#[test]
fn a_broken_line_is_named_with_its_cause() {
    let first_line = bead("a", "open", &[]);
    for (second_line, cause) in [
        ("{\"id\": \"b\", ".to_owned(), "not a JSON object"),
        (json!({ "id": "b" }).to_string(), "missing field `title`"),
        (json!({ "id": "b", "title": 7 }).to_string(), "title: invalid type"),
        (json!({ "id": "b", "title": "b", "priority": 9 }).to_string(), "priority: write 0"),
        (bead("b", "finished", &[]), "\"finished\" is not one of"),
        (bead("a", "open", &[]), "also on line 1"),
        (bead("b", "open", &[("blocks", "c")]), "not in the file"),
    ] {
        let refusal = read(&format!("{first_line}\n{second_line}"), "f").unwrap_err();
        assert!(refusal.message.starts_with("f, line 2: "), "{refusal}");
        assert!(refusal.message.contains(cause), "{refusal}");
        assert_eq!(refusal.details["line"], 2);
    }
}

/// The ids of the tasks in a random file.
const IDS: [&str; 8] = ["0", "1", "2", "3", "4", "5", "6", "7"];

/// One task waits for another, which is either its blocker or its child.
#[derive(Debug)]
struct Wait {
    waiter: usize,
    awaited: usize,
    is_blocker: bool,
}

fn any_wait() -> impl Strategy<Value = Wait> {
    let parts = (0..IDS.len(), 0..IDS.len(), any::<bool>());
    parts.prop_map(|(waiter, awaited, is_blocker)| Wait { waiter, awaited, is_blocker })
}

/// A file with only the waits for higher numbers, so that the file itself has no cycle.
fn acyclic_file(waits: &[Wait]) -> String {
    let mut links = vec![Vec::new(); IDS.len()];
    for wait in waits.iter().filter(|wait| wait.waiter < wait.awaited) {
        if wait.is_blocker {
            links[wait.waiter].push(("blocks", IDS[wait.awaited]));
        } else {
            links[wait.awaited].push(("parent-child", IDS[wait.waiter]));
        }
    }
    let lines: Vec<_> = IDS.iter().zip(&links).map(|(id, links)| bead(id, "open", links)).collect();
    lines.join("\n")
}

fn has_cycle(tasks: &[ImportedTask]) -> bool {
    let number = |id: &TaskId| id.as_str().parse::<u32>().unwrap();
    let mut edges = Vec::new();
    for imported in tasks {
        for blocker in &imported.task.after {
            edges.push((number(&imported.id), number(blocker)));
        }
        for parent in &imported.parents {
            edges.push((number(parent), number(&imported.id)));
        }
    }
    is_cyclic_directed(&DiGraph::<(), ()>::from_edges(edges))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn inheriting_never_makes_a_cycle(waits in prop::collection::vec(any_wait(), 0..20)) {
        let backlog = read(&acyclic_file(&waits), "f").unwrap();
        prop_assert!(!has_cycle(&backlog.tasks));
    }
}
