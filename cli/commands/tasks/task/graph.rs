//! `crewbus task graph`: draws which tasks wait for which, the critical path, and the tasks that name the same files.
//!
//! In this file a task is identified by its index in the list of nodes, where it comes after all its blockers.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use crewbus_nats::Client;
use crewbus_protocol::{TaskId, shorten};
use crewbus_views::{
    graph::{Node, unfinished},
    text::joined,
};
use serde::Serialize;

use crate::{
    output::{BOLD, DIM, WARN, paint, sanitize_line},
    session::Session,
};

/// Below this many levels, the tree is not indented any further.
const MAX_INDENT_LEVELS: usize = 24;
const CHARS_PER_LEVEL: usize = 3;
const MAX_TREE_TITLE_CHARS: usize = 80;
const MAX_MERMAID_TITLE_CHARS: usize = 60;

pub enum Format {
    Tree,
    Mermaid,
}

#[derive(Serialize)]
struct Graph {
    /// Each task comes after all those that it waits for.
    tasks: Vec<Node>,
    /// The longest chain of tasks, measured by their estimates where they have any.
    critical_path: Vec<TaskId>,
    /// The drawing, without colours.
    text: String,
}

pub async fn run(format: Format, client: &Client, session: &Session) -> Result<()> {
    let tasks = unfinished(client).await?;
    let drawing = match format {
        Format::Tree => draw_tree(&tasks),
        Format::Mermaid => draw_mermaid(&tasks),
    };
    let critical_path = tasks.iter().filter(|node| node.is_critical).map(|node| node.id.clone()).collect();
    let text = anstream::adapter::strip_str(&drawing).to_string();
    session.show(&Graph { tasks, critical_path, text }, |_| drawing)
}

/// A task that has still to be drawn in the tree.
struct Branch {
    index: usize,
    /// What its line begins with.
    indent: String,
    is_last_sibling: bool,
}

/// Draws each task once, under the last of its blockers.
fn draw_tree(nodes: &[Node]) -> String {
    if nodes.is_empty() {
        return "No unfinished tasks.".to_owned();
    }
    let mut roots = Vec::new();
    let mut children = vec![Vec::new(); nodes.len()];
    for (index, node) in nodes.iter().enumerate() {
        match last_blocker(node) {
            Some(parent) => children[parent].push(index),
            None => roots.push(index),
        }
    }

    // A chain may be thousands of tasks long, so this keeps its own stack instead of recursing.
    let mut stack = Vec::new();
    push_branches(&mut stack, &roots, "");
    let mut lines = Vec::new();
    while let Some(Branch { index, mut indent, is_last_sibling }) = stack.pop() {
        let node = &nodes[index];
        let is_root = node.blockers.is_empty();
        let connector = match (is_root, is_last_sibling) {
            (true, _) => "",
            (false, true) => "└─ ",
            (false, false) => "├─ ",
        };
        lines.push(format!("{indent}{connector}{}", describe_node(node, nodes)));

        if !is_root && indent.chars().count() < MAX_INDENT_LEVELS * CHARS_PER_LEVEL {
            indent += if is_last_sibling { "   " } else { "│  " };
        }
        push_branches(&mut stack, &children[index], &indent);
    }

    if nodes.iter().any(|node| node.is_critical) {
        lines.push(paint(DIM, "\n* is on the critical path. A task comes after the one above it."));
    }
    lines.join("\n")
}

/// Pushes siblings in reverse, so that the first one is drawn first.
fn push_branches(stack: &mut Vec<Branch>, siblings: &[usize], indent: &str) {
    for index in siblings.iter().rev() {
        let is_last_sibling = siblings.last() == Some(index);
        stack.push(Branch { index: *index, indent: indent.to_owned(), is_last_sibling });
    }
}

fn last_blocker(node: &Node) -> Option<usize> {
    node.blockers.iter().copied().max()
}

/// A task's line in the tree, with the blockers that the tree does not show and the files that it shares.
fn describe_node(node: &Node, nodes: &[Node]) -> String {
    let id = paint(BOLD, sanitize_line(&node.id));
    let critical_mark = if node.is_critical { "*" } else { "" };
    let title = sanitize_line(shorten(&node.title, MAX_TREE_TITLE_CHARS));
    let mut line = format!("{id}{critical_mark} {} {title}", paint(DIM, node.state));

    let parent = last_blocker(node);
    let other_blockers = node.blockers.iter().filter(|blocker| Some(**blocker) != parent);
    let other_ids: BTreeSet<_> = other_blockers.map(|blocker| nodes[*blocker].id.as_str()).collect();
    if !other_ids.is_empty() {
        line += &paint(DIM, format!(" (also after {})", joined(other_ids)));
    }
    for overlap in &node.overlaps {
        line += &paint(WARN, sanitize_line(format!(" [shares {} with {}]", overlap.resource, overlap.task_id)));
    }
    line
}

/// Draws the critical path with thick arrows, and joins tasks that share a file with a dotted line.
fn draw_mermaid(nodes: &[Node]) -> String {
    let index_of: BTreeMap<_, _> = nodes.iter().enumerate().map(|(index, node)| (&node.id, index)).collect();
    let mut lines = vec!["flowchart TD".to_owned()];
    for (index, node) in nodes.iter().enumerate() {
        let id = escape_mermaid(node.id.as_str());
        let title = escape_mermaid(&shorten(&node.title, MAX_MERMAID_TITLE_CHARS));
        lines.push(format!("  n{index}[\"{id}<br>{title}<br>{}\"]", node.state));

        for &blocker in &node.blockers {
            let arrow = if node.is_critical && nodes[blocker].is_critical { "==>" } else { "-->" };
            lines.push(format!("  n{blocker} {arrow} n{index}"));
        }
        for overlap in &node.overlaps {
            let other = index_of[&overlap.task_id];
            lines.push(format!("  n{other} -. \"{}\" .- n{index}", escape_mermaid(overlap.resource.short())));
        }
    }
    lines.join("\n")
}

/// Replaces each character that Mermaid could take for its own syntax, or for HTML, with a numeric entity.
fn escape_mermaid(text: &str) -> String {
    let mut escaped = String::new();
    for character in sanitize_line(text).chars() {
        if character.is_alphanumeric() || " .,-/".contains(character) {
            escaped.push(character);
        } else {
            escaped += &format!("#{};", u32::from(character));
        }
    }
    escaped
}
