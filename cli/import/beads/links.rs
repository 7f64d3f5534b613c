//! Turns the dependencies between beads into the blockers and parents of tasks.
//!
//! In beads a child does not wait for its parent, but it is held while the parent is blocked. In crewbus a parent waits
//! for its children, and does not hold them. To get the same order of work, each child is given the blockers of its
//! ancestors, except where that would make a cycle.
//!
//! Throughout this file, a task is identified by the index of its row.

use std::collections::{BTreeSet, HashMap};

use crewbus_local::input::error_at_line;
use crewbus_protocol::{Code, Refusal, limits};
use petgraph::{
    algo::{DfsSpace, has_path_connecting, kosaraju_scc},
    graph::{DiGraph, NodeIndex},
};

use super::{BeadPosition, Row, normalize};

const MAX_ANCESTORS: usize = 100;
/// Each inherited blocker that might make a cycle costs a search of the graph. After this many searches, the remaining
/// ones of that kind are left out without a search.
const MAX_CYCLE_SEARCHES: usize = 1_000;

/// An edge leads from a task to one that it waits for.
type WaitGraph = DiGraph<(), ()>;

/// The links of one task.
#[derive(Clone, Default)]
pub struct Links {
    pub blockers: BTreeSet<usize>,
    pub parents: BTreeSet<usize>,
}

/// A blocker that a task would get from one of its ancestors.
struct InheritedBlocker {
    child: usize,
    blocker: usize,
}

/// Returns the links that the file gives each row, and defers a task that has a link which crewbus cannot follow.
///
/// A link to a skipped bead is dropped, since that bead is finished or was never a task.
pub fn resolve(
    rows: &mut [Row],
    positions: &HashMap<String, BeadPosition>,
    file: &str,
    warnings: &mut Vec<String>,
) -> Result<Vec<Links>, Refusal> {
    let mut links = vec![Links::default(); rows.len()];
    // Both are keyed by the id of a parent, which may itself be skipped.
    let mut children_of: HashMap<&str, Vec<usize>> = HashMap::new();
    let mut waiting_for_children_of: HashMap<&str, Vec<usize>> = HashMap::new();

    for (index, Row { line, task, dependencies }) in rows.iter_mut().enumerate() {
        for dependency in dependencies.iter() {
            let target_id = dependency.depends_on_id.as_str();
            let kind = normalize(&dependency.kind);
            match (kind.as_str(), positions.get(target_id)) {
                ("blocks", Some(target)) => {
                    if let Some(blocker) = target.row {
                        links[index].blockers.insert(blocker);
                    }
                }
                ("parent-child", Some(target)) => {
                    if let Some(parent) = target.row {
                        links[index].parents.insert(parent);
                    }
                    children_of.entry(target_id).or_default().push(index);
                }
                ("waits-for", Some(_)) => waiting_for_children_of.entry(target_id).or_default().push(index),
                ("blocks" | "parent-child" | "waits-for", None) if !target_id.starts_with("external:") => {
                    let problem = format!(
                        "{} depends on {target_id}, which is not in the file; add it or drop the link",
                        task.id
                    );
                    return Err(error_at_line(file, *line, problem));
                }
                ("blocks" | "waits-for" | "conditional-blocks", _) => {
                    task.deferred = true;
                    warnings.push(format!(
                        "{} has a {kind} link to {target_id} that crewbus cannot follow, so it waits for `crewbus task \
                         reopen`",
                        task.id
                    ));
                }
                // Other links, such as `related`, do not affect the order of work.
                _ => {}
            }
        }
    }

    for (parent_id, waiters) in waiting_for_children_of {
        let Some(children) = children_of.get(parent_id) else { continue };
        for waiter in waiters {
            links[waiter].blockers.extend(children.iter().filter(|child| **child != waiter));
        }
    }
    Ok(links)
}

/// Gives each task the blockers of its ancestors, and warns of each one that is left out to avoid a cycle.
pub fn inherit_blockers(
    rows: &[Row],
    links: &mut [Links],
    file: &str,
    warnings: &mut Vec<String>,
) -> Result<(), Refusal> {
    let inherited = inherited_blockers(rows, links, file)?;
    let mut graph = wait_graph(links);
    let component_of = components_with(&graph, &inherited);

    let mut search_space = DfsSpace::new(&graph);
    let mut searches = 0;
    for InheritedBlocker { child, blocker } in inherited {
        let makes_cycle = if component_of[child] != component_of[blocker] {
            false
        } else if searches == MAX_CYCLE_SEARCHES {
            true
        } else {
            searches += 1;
            has_path_connecting(&graph, NodeIndex::new(blocker), NodeIndex::new(child), Some(&mut search_space))
        };

        if makes_cycle {
            warnings.push(format!(
                "{} does not inherit its ancestor's blocker {}, since they would wait for each other",
                rows[child].task.id, rows[blocker].task.id
            ));
        } else {
            add_wait(&mut graph, child, blocker);
            links[child].blockers.insert(blocker);
        }
    }
    Ok(())
}

/// For each task, the blockers of its ancestors that it does not have already.
fn inherited_blockers(rows: &[Row], links: &[Links], file: &str) -> Result<Vec<InheritedBlocker>, Refusal> {
    let mut inherited = Vec::new();
    for (child, row) in rows.iter().enumerate() {
        let ancestors = ancestors_of(child, links);
        let own_blockers = &links[child].blockers;
        let new_blockers: BTreeSet<usize> =
            ancestors.iter().flat_map(|ancestor| links[*ancestor].blockers.difference(own_blockers)).copied().collect();

        if ancestors.len() > MAX_ANCESTORS || own_blockers.len() + new_blockers.len() > limits::MAX_BLOCKERS {
            let problem =
                format!("{} has over {MAX_ANCESTORS} ancestors or {} blockers", row.task.id, limits::MAX_BLOCKERS);
            return Err(Refusal { code: Code::TooLarge, ..error_at_line(file, row.line, problem) });
        }
        for blocker in new_blockers {
            inherited.push(InheritedBlocker { child, blocker });
        }
    }
    Ok(inherited)
}

/// It stops early once it has found more than [`MAX_ANCESTORS`].
fn ancestors_of(task: usize, links: &[Links]) -> BTreeSet<usize> {
    let mut ancestors = BTreeSet::new();
    let mut to_visit = vec![task];
    while ancestors.len() <= MAX_ANCESTORS
        && let Some(visited) = to_visit.pop()
    {
        for &parent in &links[visited].parents {
            if ancestors.insert(parent) {
                to_visit.push(parent);
            }
        }
    }
    ancestors
}

fn wait_graph(links: &[Links]) -> WaitGraph {
    let mut graph = WaitGraph::new();
    for _ in links {
        graph.add_node(());
    }
    for (task, task_links) in links.iter().enumerate() {
        for &blocker in &task_links.blockers {
            add_wait(&mut graph, task, blocker);
        }
        for &parent in &task_links.parents {
            add_wait(&mut graph, parent, task);
        }
    }
    graph
}

fn add_wait(graph: &mut WaitGraph, waiter: usize, awaited: usize) {
    graph.add_edge(NodeIndex::new(waiter), NodeIndex::new(awaited), ());
}

/// The number of the strongly connected component that each task would be in if every blocker were inherited.
///
/// Only a link inside one component can make a cycle. Nearly every link is between two, and needs no search.
fn components_with(graph: &WaitGraph, inherited: &[InheritedBlocker]) -> Vec<usize> {
    let mut graph = graph.clone();
    for link in inherited {
        add_wait(&mut graph, link.child, link.blocker);
    }

    let mut component_of = vec![0; graph.node_count()];
    for (component, members) in kosaraju_scc(&graph).into_iter().enumerate() {
        for member in members {
            component_of[member.index()] = component;
        }
    }
    component_of
}
