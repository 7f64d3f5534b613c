//! The versions, how each event changes them, and how they are shown.

use std::collections::{BTreeMap, VecDeque};

use crewbus_protocol::{
    Code, Label, Refusal, Timestamp,
    liveness::DecisionCounts,
    prompts::{Event, History, Prompts, Served, Stage, Summary, Version, VersionRef},
};
use crewbus_replica::{Reply, paginate};
use serde::{Deserialize, Serialize};

use crate::Decided;

/// A version is judged on this many of its latest marks, so that a long good record cannot hide a fall.
const MARKS: usize = 50;
const SHOWN: usize = 100;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Library {
    /// Oldest first.
    pub(crate) prompts: BTreeMap<Label, Vec<Entry>>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub version: Version,
    /// Without its base's.
    pub text: String,
    /// Whether each was accepted.
    pub marks: VecDeque<bool>,
}

/// A changed mark takes away the latest one like the old.
pub(crate) fn add_mark(marks: &mut VecDeque<bool>, counts: &DecisionCounts) {
    for (is_accepted, change) in [(true, counts.accepted), (false, counts.corrected)] {
        match change {
            1.. => marks.push_back(is_accepted),
            0 => {}
            _ => _ = marks.iter().rposition(|mark| *mark == is_accepted).and_then(|at| marks.remove(at)),
        }
    }
    marks.drain(..marks.len().saturating_sub(MARKS));
}

/// Its latest versions, as the decision leaves them.
pub(crate) fn history(id: &Label) -> Decided {
    let id = id.clone();
    Reply::from_state(move |library: &Library, _| {
        let all = library.versions(&id)?;
        Ok(History {
            versions: all[all.len().saturating_sub(SHOWN)..].iter().map(|entry| entry.version.clone()).collect(),
        })
    })
    .into()
}

impl Library {
    pub(crate) fn versions(&self, id: &Label) -> Result<&[Entry], Refusal> {
        let missing = || Code::NotFound.because(format!("there is no prompt {id}; see `crewbus prompt deploy`"));
        self.prompts.get(id).map(Vec::as_slice).ok_or_else(missing)
    }

    pub(crate) fn find(&self, wanted: &VersionRef) -> Result<&Entry, Refusal> {
        let found = self.versions(&wanted.prompt_id)?.iter().rfind(|entry| entry.version.version == wanted.version);
        found.ok_or_else(|| Code::NotFound.because(format!("there is no {wanted}; see `crewbus prompt history`")))
    }

    pub(crate) fn in_stage(&self, id: &Label, stage: Stage) -> Option<&Entry> {
        self.prompts.get(id)?.iter().rfind(|entry| entry.version.stage == stage)
    }

    /// A version, and then each of its bases.
    pub(crate) fn layers<'a>(&'a self, top: &'a Entry) -> impl Iterator<Item = &'a Entry> {
        std::iter::successors(Some(top), |entry| self.find(entry.version.base.as_ref()?).ok())
    }

    pub(crate) fn whole_text(&self, top: &Entry) -> String {
        let mut texts: Vec<_> = self.layers(top).map(|entry| entry.text.as_str()).collect();
        texts.reverse();
        texts.join("\n\n")
    }

    pub(crate) fn served(&self, wanted: &VersionRef) -> Decided {
        Reply::success(&Served {
            prompt_version: wanted.to_string(),
            version: wanted.version,
            text: self.whole_text(self.find(wanted)?),
        })
        .into()
    }

    pub(crate) fn list(&self, cursor: Option<&str>) -> Decided {
        let summaries = self.prompts.iter().filter(|(id, _)| Some(id.as_str()) > cursor).filter_map(|(id, all)| {
            let (latest, live) = (all.last()?, self.in_stage(id, Stage::Live));
            let summary = Summary {
                prompt_id: id.clone(),
                live: live.map(|entry| entry.version.clone()),
                candidate: self.in_stage(id, Stage::Candidate).map(|entry| entry.version.version),
                latest: latest.version.version,
                latest_stage: latest.version.stage,
                root: self.layers(live.unwrap_or(latest)).last()?.version.prompt_id.clone(),
            };
            Some((id, summary))
        });
        let crewbus_replica::Page { items: prompts, cursor } = paginate(summaries);
        Reply::success(&Prompts { prompts, cursor }).into()
    }

    fn entry(&mut self, id: &Label, version: u32) -> &mut Entry {
        let found =
            self.prompts.get_mut(id).and_then(|all| all.iter_mut().rfind(|entry| entry.version.version == version));
        found.expect("events name deployed versions")
    }

    pub(crate) fn record(&mut self, event: &Event, at: Timestamp) {
        match event {
            Event::PromptDeploy { version, text, .. } => {
                let entry = Entry { version: (**version).clone(), text: text.clone(), marks: VecDeque::new() };
                self.prompts.entry(version.prompt_id.clone()).or_default().push(entry);
            }
            Event::PromptGated { prompt_id, version, gate } => {
                self.entry(prompt_id, *version).version.gate = Some(gate.clone())
            }
            Event::PromptMoved { prompt_id, version, stage, reason } => {
                let own = &mut self.entry(prompt_id, *version).version;
                (own.stage, own.reason) = (*stage, Some(reason.clone()));
                own.deployed_at = own.deployed_at.or(matches!(stage, Stage::Live | Stage::Candidate).then_some(at));
            }
            Event::PromptUsed { prompt_id, version, counts } => {
                let entry = self.entry(prompt_id, *version);
                entry.version.results += counts;
                add_mark(&mut entry.marks, counts);
            }
        }
    }
}
