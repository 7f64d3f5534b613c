//! The graph of unfinished tasks: which wait for which, the critical path, and the tasks that name the same files.

use std::collections::BTreeMap;

use crewbus_nats::Client;
use crewbus_protocol::{
    Name, Priority, Refusal, Target, TaskId,
    delegation::{List, Overlap},
    resource::ResourceIndex,
    task::{Task, TaskState},
};
use petgraph::{algo::toposort, graphmap::DiGraphMap};
use serde::Serialize;

const MAX_OVERLAPS_PER_TASK: usize = 3;

/// One unfinished task in the graph.
#[derive(Serialize)]
pub struct Node {
    pub id: TaskId,
    pub title: String,
    pub state: TaskState,
    pub holder: Option<Name>,
    pub priority: Priority,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<Target>,
    pub waits_for: Vec<TaskId>,
    /// Earlier tasks that name the same files, and that it does not wait for directly.
    pub overlaps: Vec<Overlap>,
    /// The positions, in the list of nodes, of the tasks that it waits for.
    #[serde(skip)]
    pub blockers: Vec<usize>,
    /// Whether it is on the critical path, which is the longest chain of tasks that wait for each other.
    pub is_critical: bool,
}

/// Lists the unfinished tasks. Each comes after all those that it waits for.
pub async fn unfinished(client: &Client) -> Result<Vec<Node>, Refusal> {
    // A task whose state changes meanwhile can be in two of the lists.
    let mut tasks_by_id = BTreeMap::new();
    for &state in TaskState::ALL {
        if matches!(state, TaskState::Done | TaskState::Canceled) {
            continue;
        }
        for task in client.list_all(|cursor| List { state: Some(state), cursor }).await? {
            tasks_by_id.insert(task.id.clone(), task);
        }
    }

    // Among tasks that were added together, the length of the id puts `t-9` before `t-10`.
    let mut tasks: Vec<_> = tasks_by_id.into_values().collect();
    tasks.sort_by_key(|task| (task.created_at, task.id.as_str().len()));

    let tasks = in_dependency_order(&tasks);
    let mut nodes = build_nodes(&tasks);
    mark_critical_path(&mut nodes, &tasks);
    Ok(nodes)
}

/// Puts each task after those that it waits for.
fn in_dependency_order(tasks: &[Task]) -> Vec<&Task> {
    let index_by_id: BTreeMap<_, _> = tasks.iter().enumerate().map(|(index, task)| (&task.id, index)).collect();

    // The nodes are added backwards, so that the sort leaves independent tasks in their order.
    let mut graph = DiGraphMap::<usize, ()>::new();
    for index in (0..tasks.len()).rev() {
        graph.add_node(index);
    }
    for (index, task) in tasks.iter().enumerate() {
        for &blocker in task.waits_for.iter().filter_map(|id| index_by_id.get(id)) {
            graph.add_edge(blocker, index, ());
        }
    }

    match toposort(&graph, None) {
        Ok(order) => order.into_iter().map(|index| &tasks[index]).collect(),
        // The states are listed one after another, so a change between two lists could look like a cycle.
        Err(_cycle) => tasks.iter().collect(),
    }
}

/// Makes a node for each task, in the same order.
fn build_nodes(tasks: &[&Task]) -> Vec<Node> {
    let mut nodes = Vec::new();
    let mut earlier_tasks = BTreeMap::new();
    let mut earlier_files = ResourceIndex::<usize>::default();
    for (index, task) in tasks.iter().enumerate() {
        let blockers: Vec<usize> = task.waits_for.iter().filter_map(|id| earlier_tasks.get(id).copied()).collect();
        let resource_by_other_task: BTreeMap<_, _> = earlier_files
            .overlapping(&task.files)
            .filter(|(other, _)| !blockers.contains(other))
            .take(MAX_OVERLAPS_PER_TASK)
            .collect();
        let overlaps = resource_by_other_task
            .into_iter()
            .map(|(&other, resource)| Overlap { task_id: tasks[other].id.clone(), resource: resource.clone() })
            .collect();

        nodes.push(Node {
            id: task.id.clone(),
            title: task.title.clone(),
            state: task.state,
            holder: task.holder.clone(),
            priority: task.priority,
            target: task.target(),
            waits_for: task.waits_for.iter().cloned().collect(),
            overlaps,
            blockers,
            is_critical: false,
        });
        earlier_tasks.insert(&task.id, index);
        earlier_files.insert(&index, &task.files);
    }
    nodes
}

/// Sets `is_critical` along the longest chain. If no task waits for another, there is no critical path.
fn mark_critical_path(nodes: &mut [Node], tasks: &[&Task]) {
    if nodes.iter().all(|node| node.blockers.is_empty()) {
        return;
    }

    // For each node, the length of the longest chain that ends with it.
    let mut chain_lengths = Vec::<u64>::new();
    for (node, task) in nodes.iter().zip(tasks) {
        let longest_before = node.blockers.iter().map(|&blocker| chain_lengths[blocker]).max().unwrap_or(0);
        chain_lengths.push(longest_before + task.critical_path_weight());
    }

    // `max_by_key` gives the last of equal items, so searching backwards finds the first.
    let mut next = (0..nodes.len()).rev().max_by_key(|&index| chain_lengths[index]);
    while let Some(index) = next {
        nodes[index].is_critical = true;
        next = nodes[index].blockers.iter().copied().rev().max_by_key(|&blocker| chain_lengths[blocker]);
    }
}
