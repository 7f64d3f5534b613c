//! `crewbus task graph`: who waits for whom, the critical path, and the tasks that will want the same files.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{
    Name, Priority, Refusal, Resource, TaskId,
    delegation::{List, Overlap},
    resource::ResourceIndex,
    shorten,
    task::{Task, TaskState},
};
use petgraph::{algo::toposort, graphmap::DiGraphMap};
use serde::Serialize;

use crate::{
    output::{BOLD, DIM, WARN, line, paint},
    session::Session,
};

/// A tree is indented no further than this.
const DEEPEST: usize = 24;
/// How many of its overlaps a task shows.
const OVERLAPS: usize = 3;

#[derive(Serialize)]
struct Graph {
    /// Each comes after all that it waits for.
    tasks: Vec<Node>,
    /// The longest chain, by the estimates where there are any.
    critical_path: Vec<TaskId>,
    text: String,
}

#[derive(Serialize)]
pub struct Node {
    id: TaskId,
    title: String,
    state: TaskState,
    holder: Option<Name>,
    priority: Priority,
    waits_for: Vec<TaskId>,
    /// Earlier tasks that name the same files, and that it does not wait for directly.
    overlaps: Vec<Overlap>,
    #[serde(skip)]
    blockers: Vec<usize>,
    is_critical: bool,
}

fn in_order(tasks: &[Task]) -> Vec<&Task> {
    let places: BTreeMap<_, _> = tasks.iter().map(|task| &task.id).zip(0..).collect();
    let mut graph = DiGraphMap::<usize, ()>::new();
    (0..tasks.len()).rev().for_each(|place| _ = graph.add_node(place));
    for (task, place) in tasks.iter().zip(0..) {
        task.waits_for
            .iter()
            .filter_map(|id| places.get(id))
            .for_each(|blocker| _ = graph.add_edge(*blocker, place, ()));
    }
    // The states are listed one after another, so a change between two lists could look like a cycle.
    let order = toposort(&graph, None).unwrap_or_else(|_| (0..tasks.len()).collect());
    order.into_iter().map(|place| &tasks[place]).collect()
}

fn nodes(tasks: &[Task]) -> Vec<Node> {
    let (mut nodes, mut places, mut lengths) = (Vec::<Node>::new(), BTreeMap::new(), Vec::<u64>::new());
    let mut files = ResourceIndex::<usize>::default();
    for (task, place) in in_order(tasks).into_iter().zip(0..) {
        let blockers: Vec<usize> = task.waits_for.iter().filter_map(|id| places.get(id).copied()).collect();
        let others = files.overlapping(&task.files).filter(|(other, _)| !blockers.contains(other)).take(OVERLAPS);
        let overlap = |(other, resource): (&usize, &Resource)| Overlap {
            task_id: nodes[*other].id.clone(),
            resource: resource.clone(),
        };
        let overlaps = others.collect::<BTreeMap<_, _>>().into_iter().map(overlap).collect();
        lengths.push(task.weight() + blockers.iter().map(|blocker| lengths[*blocker]).max().unwrap_or(0));
        files.insert(&place, &task.files);
        places.insert(&task.id, place);
        let (id, title, waits_for) = (task.id.clone(), task.title.clone(), Vec::from_iter(task.waits_for.clone()));
        nodes.push(Node {
            id,
            title,
            state: task.state,
            holder: task.holder.clone(),
            priority: task.priority,
            waits_for,
            overlaps,
            blockers,
            is_critical: false,
        });
    }
    let longest = |among: Vec<usize>| among.into_iter().rev().max_by_key(|place| lengths[*place]);
    let mut next = longest((0..nodes.len()).collect()).filter(|_| nodes.iter().any(|node| !node.blockers.is_empty()));
    while let Some(place) = next {
        nodes[place].is_critical = true;
        next = longest(nodes[place].blockers.clone());
    }
    nodes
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
            .map(|other| line(&nodes[*other].id))
            .collect();
        let also =
            (!others.is_empty()).then(|| paint(DIM, format!(" (also after {})", Vec::from_iter(others).join(", "))));
        let shared =
            overlaps.iter().map(|one| paint(WARN, line(format!(" [shares {} with {}]", one.resource, one.task_id))));
        let (mark, state) = (if *is_critical { "*" } else { "" }, paint(DIM, state));
        let remarks: String = also.into_iter().chain(shared).collect();
        lines.push(format!(
            "{indent}{twig}{}{mark} {state} {}{remarks}",
            paint(BOLD, line(id)),
            line(shorten(title, 80))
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
    line(text).chars().map(spell).collect()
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

/// Each comes after all that it waits for.
pub async fn unfinished(client: &Client) -> Result<Vec<Node>, Refusal> {
    let mut by_id = BTreeMap::new();
    for state in TaskState::ALL.iter().filter(|state| !matches!(state, TaskState::Done | TaskState::Canceled)) {
        by_id.extend(
            client
                .all(|cursor| List { state: Some(*state), cursor })
                .await?
                .into_iter()
                .map(|task| (task.id.clone(), task)),
        );
    }
    let mut tasks = Vec::from_iter(by_id.into_values());
    tasks.sort_by_key(|task| (task.created_at, task.id.as_str().len()));
    Ok(nodes(&tasks))
}

pub async fn run(as_mermaid: bool, client: &Client, session: &Session) -> Result<()> {
    let tasks = unfinished(client).await?;
    let drawn = if as_mermaid { mermaid(&tasks) } else { tree(&tasks) };
    let critical_path = tasks.iter().filter(|node| node.is_critical).map(|node| node.id.clone()).collect();
    session.show(&Graph { tasks, critical_path, text: anstream::adapter::strip_str(&drawn).to_string() }, |_| {
        drawn.clone()
    })
}
