//! The service's saved state and its archived items, and the ways to find an escalation in them.

mod apply;

use std::collections::{BTreeMap, BTreeSet};

use crewbus_protocol::{
    Code, Name, Refusal,
    escalation::{Asker, Escalation, EscalationToChiefAgentic},
    shorten,
};
use crewbus_replica::{ArchiveIndex, Counter};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Begins the archive key of each [`ArchiveEntry::JoinedTo`]. It sorts after every id.
pub(crate) const JOINED_KEY_PREFIX: &str = "~";
/// Requests that wait on this key are woken when there is something to notify the Chief of.
pub(crate) const UNNOTIFIED_WAKE_KEY: &str = "notices";
/// Two matches are enough to show that the start of an id is ambiguous.
const MAX_ID_MATCHES: usize = 2;
const MAX_QUOTED_ID_CHARS: usize = 40;

/// The state of the `escalation` service. An escalation that is decided or withdrawn moves to the archive index.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EscalationService {
    /// By the text of the id, so that the start of an id can be looked up.
    pub(crate) open: BTreeMap<String, OpenEscalation>,
    /// The questions that wait for `delegation` to block their task, by request key.
    pub(crate) pending: BTreeMap<String, EscalationToChiefAgentic>,
    /// By request key.
    pub(crate) closing: BTreeMap<String, Closing>,
    /// The open escalations that the Chief is due a notice or a reminder of.
    #[serde(rename = "unnoticed")]
    pub(crate) unnotified: BTreeSet<Uuid>,
    #[serde(skip)]
    indexes: Indexes,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct OpenEscalation {
    pub escalation: Escalation,
    /// A later question with the same pool joins this escalation. An agent's request for approval has none.
    pub pool: Option<String>,
}

/// A `decide` or `withdraw` request whose reply waits for other services. Each request to one of them is a step.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Closing {
    pub escalation_id: Uuid,
    #[serde(rename = "steps")]
    pub steps_left: usize,
    /// The messages of the steps that were refused.
    pub problems: Vec<String>,
}

/// Indexes of the open escalations. They are not saved, since the rest of the state can rebuild them.
#[derive(Debug, Default, PartialEq)]
struct Indexes {
    id_by_pool: BTreeMap<String, Uuid>,
    count_by_first_asker: Counter<Name>,
}

/// What the archive index has for an id.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(crate) enum ArchiveEntry {
    /// The question with that id joined the escalation with this one.
    JoinedTo(Uuid),
    Escalation(Box<Escalation>),
}

impl OpenEscalation {
    pub fn to_archive_entry(&self) -> ArchiveEntry {
        ArchiveEntry::Escalation(Box::new(self.escalation.clone()))
    }
}

pub(crate) fn asker_of(question: &EscalationToChiefAgentic) -> Asker {
    Asker {
        agent: question.from_agent.clone(),
        escalation_id: question.escalation_id,
        task_id: question.task_id.clone(),
    }
}

/// The agents that may see an escalation's events, besides the Chief.
pub(crate) fn audience(escalation: &Escalation) -> Vec<Name> {
    let names: BTreeSet<_> = escalation.askers.iter().map(|asker| &asker.agent).collect();
    names.into_iter().cloned().collect()
}

impl EscalationService {
    pub(crate) fn get_open(&self, id: Uuid) -> Option<&OpenEscalation> {
        self.open.get(&id.to_string())
    }

    pub(crate) fn open_in_pool(&self, pool: &str) -> Option<&Escalation> {
        let id = self.indexes.id_by_pool.get(pool)?;
        self.get_open(*id).map(|open| &open.escalation)
    }

    /// How many open escalations this agent was the first to raise.
    pub(crate) fn count_raised_by(&self, agent: &Name) -> usize {
        self.indexes.count_by_first_asker.count(agent)
    }

    /// Finds an escalation by any id under which it was asked, or by the start of one.
    pub(crate) fn find(&self, id: &str, archive: &ArchiveIndex) -> Result<Escalation, Refusal> {
        let id = id.trim().to_ascii_lowercase();
        let mut matches = self.entries_starting_with(&id, archive)?;
        if matches.len() > 1 {
            return Err(Refusal::invalid("id", format!("several escalations begin {id:?}; give more of the id")));
        }
        match matches.pop() {
            Some(ArchiveEntry::Escalation(escalation)) => Ok(*escalation),
            Some(ArchiveEntry::JoinedTo(first_id)) => self.find(&first_id.to_string(), archive),
            None => {
                let id = shorten(&id, MAX_QUOTED_ID_CHARS);
                Err(Code::NotFound.because(format!("there is no escalation {id}; `crewbus escalations` lists them")))
            }
        }
    }

    /// The matches among the open escalations, since a person most likely means one of those. If there are none, the
    /// matches among the closed ones, and then among the questions that joined another.
    fn entries_starting_with(&self, prefix: &str, archive: &ArchiveIndex) -> Result<Vec<ArchiveEntry>, Refusal> {
        let open = self.open.range(prefix.to_owned()..).take_while(|(id, _)| id.starts_with(prefix));
        let mut matches: Vec<_> = open.take(MAX_ID_MATCHES).map(|(_, open)| open.to_archive_entry()).collect();
        if matches.is_empty() {
            matches = archive.starting_with(prefix, MAX_ID_MATCHES)?;
        }
        if matches.is_empty() {
            matches = archive.starting_with(&format!("{JOINED_KEY_PREFIX}{prefix}"), MAX_ID_MATCHES)?;
        }
        Ok(matches)
    }
}
