//! `crewbus task graph`: who waits for whom, the critical path, and the tasks that will want the same files.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{TaskId, delegation::Overlap, shorten};
use crewbus_views::graph::{Node, unfinished};
use serde::Serialize;

use crate::{
    output::{BOLD, DIM, WARN, paint, sanitize_line},
    session::Session,
};

/// A tree is indented no further than this.
const DEEPEST: usize = 24;
#[derive(Serialize)]
struct Graph {
    /// Each comes after all that it waits for.
    tasks: Vec<Node>,
    /// The longest chain, by the estimates where there are any.
    critical_path: Vec<TaskId>,
    text: String,
}

/// A task is drawn once, under the last task that it waits for.
fn tree(nodes: &[Node]) -> String {
    let mut below = BTreeMap::<Option<usize>, Vec<usize>>::new();
    nodes
        .iter()
        .zip(0..)
        .for_each(|(node, place)| below.entry(node.blockers.iter().copied().max()).or_default().push(place));
    let branches = |above, indent: &str| {
        let places = below.get(&above).map_or(&[][..], Vec::as_slice);
        places
            .iter()
            .rev()
            .zip(0..)
            .map(|(place, from_last)| (*place, indent.to_owned(), from_last == 0))
            .collect::<Vec<_>>()
    };
    let (mut open, mut lines) = (branches(None, ""), Vec::new());
    while let Some((place, indent, is_last)) = open.pop() {
        let Node { id, title, state, overlaps, blockers, is_critical, .. } = &nodes[place];
        let (twig, trunk) = match (blockers.is_empty(), is_last) {
            (true, _) => ("", ""),
            (false, true) => ("└─ ", "   "),
            (false, false) => ("├─ ", "│  "),
        };
        let others: BTreeSet<_> = blockers
            .iter()
            .filter(|other| Some(*other) != blockers.iter().max())
            .map(|other| sanitize_line(&nodes[*other].id))
            .collect();
        let also =
            (!others.is_empty()).then(|| paint(DIM, format!(" (also after {})", Vec::from_iter(others).join(", "))));
        let shared = overlaps
            .iter()
            .map(|one| paint(WARN, sanitize_line(format!(" [shares {} with {}]", one.resource, one.task_id))));
        let (mark, state) = (if *is_critical { "*" } else { "" }, paint(DIM, state));
        let remarks: String = also.into_iter().chain(shared).collect();
        lines.push(format!(
            "{indent}{twig}{}{mark} {state} {}{remarks}",
            paint(BOLD, sanitize_line(id)),
            sanitize_line(shorten(title, 80))
        ));
        open.extend(branches(
            Some(place),
            &(indent.clone() + if indent.chars().count() < 3 * DEEPEST { trunk } else { "" }),
        ));
    }
    lines.extend(
        nodes
            .iter()
            .any(|node| node.is_critical)
            .then(|| paint(DIM, "\n* is on the critical path. A task comes after the one above it.")),
    );
    if lines.is_empty() { "No unfinished tasks.".to_owned() } else { lines.join("\n") }
}

/// Anything that Mermaid could take for its own syntax, or for HTML, is written as a character's number.
fn label(text: &str) -> String {
    let spell =
        |c: char| if c.is_alphanumeric() || " .,-/".contains(c) { c.to_string() } else { format!("#{};", c as u32) };
    sanitize_line(text).chars().map(spell).collect()
}

fn mermaid(nodes: &[Node]) -> String {
    let places: BTreeMap<_, _> = nodes.iter().map(|node| &node.id).zip(0..).collect();
    let mut lines = vec!["flowchart TD".to_owned()];
    for (node, n) in nodes.iter().zip(0..) {
        lines.push(format!(
            "  n{n}[\"{}<br>{}<br>{}\"]",
            label(node.id.as_str()),
            label(&shorten(&node.title, 60)),
            node.state
        ));
        for from in &node.blockers {
            lines.push(format!(
                "  n{from} {} n{n}",
                if node.is_critical && nodes[*from].is_critical { "==>" } else { "-->" }
            ));
        }
        let shared = |one: &Overlap| {
            format!("  n{} -. \"{}\" .- n{n}", places[&one.task_id] as usize, label(one.resource.short()))
        };
        lines.extend(node.overlaps.iter().map(shared));
    }
    lines.join("\n")
}

pub async fn run(as_mermaid: bool, client: &Client, session: &Session) -> Result<()> {
    let tasks = unfinished(client).await?;
    let drawn = if as_mermaid { mermaid(&tasks) } else { tree(&tasks) };
    let critical_path = tasks.iter().filter(|node| node.is_critical).map(|node| node.id.clone()).collect();
    session.show(&Graph { tasks, critical_path, text: anstream::adapter::strip_str(&drawn).to_string() }, |_| {
        drawn.clone()
    })
}
