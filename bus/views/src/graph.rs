//! The graph of unfinished tasks: who waits for whom, the critical path, and the tasks that name the same files.

use std::collections::BTreeMap;

use crewbus_nats::Client;
use crewbus_protocol::{
    Name, Priority, Refusal, Resource, TaskId,
    delegation::{List, Overlap},
    resource::ResourceIndex,
    task::{Task, TaskState},
};
use petgraph::{algo::toposort, graphmap::DiGraphMap};
use serde::Serialize;

/// How many of its overlaps a task shows.
const OVERLAPS: usize = 3;

#[derive(Serialize)]
pub struct Node {
    pub id: TaskId,
    pub title: String,
    pub state: TaskState,
    pub holder: Option<Name>,
    pub priority: Priority,
    pub waits_for: Vec<TaskId>,
    /// Earlier tasks that name the same files, and that it does not wait for directly.
    pub overlaps: Vec<Overlap>,
    #[serde(skip)]
    pub blockers: Vec<usize>,
    pub is_critical: bool,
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
        lengths.push(task.critical_path_weight() + blockers.iter().map(|blocker| lengths[*blocker]).max().unwrap_or(0));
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

/// Each comes after all that it waits for.
pub async fn unfinished(client: &Client) -> Result<Vec<Node>, Refusal> {
    let mut by_id = BTreeMap::new();
    for state in TaskState::ALL.iter().filter(|state| !matches!(state, TaskState::Done | TaskState::Canceled)) {
        by_id.extend(
            client
                .list_all(|cursor| List { state: Some(*state), cursor })
                .await?
                .into_iter()
                .map(|task| (task.id.clone(), task)),
        );
    }
    let mut tasks = Vec::from_iter(by_id.into_values());
    tasks.sort_by_key(|task| (task.created_at, task.id.as_str().len()));
    Ok(nodes(&tasks))
}
