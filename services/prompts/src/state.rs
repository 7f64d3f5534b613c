//! The service's saved state.

use std::{
    collections::{BTreeMap, VecDeque},
    iter,
};

use crewbus_protocol::{
    Code, Label, Refusal,
    liveness::DecisionCounts,
    prompts::{Stage, Version, VersionRef},
};
use serde::{Deserialize, Serialize};

/// What goes between a base's text and the text that is built on it.
pub const LAYER_SEPARATOR: &str = "\n\n";
/// A rollback depends on only this many of the latest marks, so that a long good record cannot hide a decline.
const MAX_RECENT_MARKS: usize = 50;

/// A workspace's prompts.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Library {
    /// Each prompt's versions, oldest first. A prompt has at least one.
    pub(crate) prompts: BTreeMap<Label, Vec<VersionEntry>>,
}

/// One version of a prompt.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct VersionEntry {
    pub version: Version,
    /// Its own text, without that of its bases.
    pub text: String,
    #[serde(rename = "marks")]
    pub recent_marks: RecentMarks,
}

/// A version's latest marks, oldest first. Each is `true` if the answer was accepted, and `false` if it was corrected.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RecentMarks(VecDeque<bool>);

impl Library {
    /// A prompt's versions, oldest first.
    pub(crate) fn versions(&self, prompt_id: &Label) -> Result<&[VersionEntry], Refusal> {
        match self.prompts.get(prompt_id) {
            Some(entries) => Ok(entries),
            None => Err(Code::NotFound.because(format!("there is no prompt {prompt_id}; see `crewbus prompt deploy`"))),
        }
    }

    pub(crate) fn find(&self, wanted: &VersionRef) -> Result<&VersionEntry, Refusal> {
        let entries = self.versions(&wanted.prompt_id)?;
        let found = entries.iter().rfind(|entry| entry.number() == wanted.version);
        found.ok_or_else(|| Code::NotFound.because(format!("there is no {wanted}; see `crewbus prompt history`")))
    }

    pub(crate) fn latest(&self, prompt_id: &Label) -> Option<&VersionEntry> {
        self.prompts.get(prompt_id)?.last()
    }

    pub(crate) fn latest_in_stage(&self, prompt_id: &Label, stage: Stage) -> Option<&VersionEntry> {
        self.prompts.get(prompt_id)?.iter().rfind(|entry| entry.stage() == stage)
    }

    /// The versions of the same prompt that came after this one.
    pub(crate) fn newer_versions<'a>(&'a self, entry: &'a VersionEntry) -> impl Iterator<Item = &'a VersionEntry> {
        self.prompts[entry.prompt_id()].iter().filter(|other| other.number() > entry.number())
    }

    /// The version itself, then its base, then that one's base, and so on.
    pub(crate) fn layers<'a>(&'a self, entry: &'a VersionEntry) -> impl Iterator<Item = &'a VersionEntry> {
        iter::successors(Some(entry), |layer| {
            let base = layer.version.base.as_ref()?;
            // Versions are never removed, so a base is always found.
            self.find(base).ok()
        })
    }

    /// The version's base, then that one's base, and so on.
    pub(crate) fn bases<'a>(&'a self, entry: &'a VersionEntry) -> impl Iterator<Item = &'a VersionEntry> {
        self.layers(entry).skip(1)
    }

    /// The version's text, with that of its bases before it.
    pub(crate) fn full_text(&self, entry: &VersionEntry) -> String {
        let mut texts: Vec<_> = self.layers(entry).map(|layer| layer.text.as_str()).collect();
        texts.reverse();
        texts.join(LAYER_SEPARATOR)
    }
}

impl VersionEntry {
    pub fn prompt_id(&self) -> &Label {
        &self.version.prompt_id
    }

    pub fn number(&self) -> u32 {
        self.version.version
    }

    pub fn reference(&self) -> VersionRef {
        self.version.reference()
    }

    pub fn stage(&self) -> Stage {
        self.version.stage
    }

    /// Whether calls get this version now.
    pub fn is_served(&self) -> bool {
        matches!(self.stage(), Stage::Live | Stage::Candidate)
    }

    /// Whether it needs a passing run of its evals before it can be served.
    pub fn awaits_gate(&self) -> bool {
        matches!(self.stage(), Stage::Staged | Stage::Blocked)
    }
}

impl RecentMarks {
    /// Takes in a change to the version's counts. A count that rises adds one mark. A count falls when someone changes
    /// a mark, and then the latest mark of the old kind is removed.
    pub fn update(&mut self, change: &DecisionCounts) {
        self.update_kind(true, change.accepted);
        self.update_kind(false, change.corrected);

        let excess = self.0.len().saturating_sub(MAX_RECENT_MARKS);
        self.0.drain(..excess);
    }

    fn update_kind(&mut self, is_accepted: bool, change: i64) {
        if change > 0 {
            self.0.push_back(is_accepted);
        } else if change < 0
            && let Some(position) = self.0.iter().rposition(|&mark| mark == is_accepted)
        {
            self.0.remove(position);
        }
    }

    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// The share of the marks that are `accepted`, if there are any marks.
    pub fn accuracy(&self) -> Option<f64> {
        if self.0.is_empty() {
            return None;
        }
        let accepted = self.0.iter().filter(|&&is_accepted| is_accepted).count();
        Some(accepted as f64 / self.0.len() as f64)
    }
}
