//! The stored observations. An agent has at most one note about each subject.

use std::{collections::BTreeMap, ops::Bound};

use crewbus_protocol::{Name, decision::Note, sanitize_line};
use serde::{Deserialize, Serialize};

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Notes {
    /// By [`note_key`], which sorts them by subject.
    by_subject: BTreeMap<String, Note>,
    #[serde(rename = "counts")]
    count_by_author: BTreeMap<Name, usize>,
}

/// The form in which subjects are compared: on one line, trimmed, and in lower case.
pub(crate) fn normalize_subject(about: &str) -> String {
    sanitize_line(about).trim().to_lowercase()
}

/// A normalized subject has no tab, so two notes cannot share a key by accident.
fn note_key(about: &str, author: &Name) -> String {
    format!("{}\t{author}", normalize_subject(about))
}

impl Notes {
    pub fn get(&self, about: &str, author: &Name) -> Option<&Note> {
        self.by_subject.get(&note_key(about, author))
    }

    pub fn count(&self) -> usize {
        self.by_subject.len()
    }

    pub fn count_by(&self, author: &Name) -> usize {
        self.count_by_author.get(author).copied().unwrap_or(0)
    }

    /// The notes whose subject begins with `prefix`, each with its key. They start after the key `cursor`.
    pub fn with_subject_prefix(&self, prefix: &str, cursor: Option<String>) -> impl Iterator<Item = (&String, &Note)> {
        let prefix = normalize_subject(prefix);
        let start = match cursor {
            Some(cursor) => Bound::Excluded(cursor),
            None => Bound::Included(prefix.clone()),
        };
        self.by_subject.range((start, Bound::Unbounded)).take_while(move |(key, _)| key.starts_with(&prefix))
    }

    /// Replaces any note that the same author has about the same subject.
    pub(super) fn insert(&mut self, note: &Note) {
        let replaced = self.by_subject.insert(note_key(&note.about, &note.agent_id), note.clone());
        let count = self.count_by_author.entry(note.agent_id.clone()).or_default();
        if replaced.is_none() {
            *count += 1;
        }
    }

    pub(super) fn remove(&mut self, about: &str, author: &Name) {
        let removed = self.by_subject.remove(&note_key(about, author));
        let count = self.count_by_author.entry(author.clone()).or_default();
        if removed.is_some() {
            *count -= 1;
        }
    }
}
