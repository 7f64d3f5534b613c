//! The open questions, how each event changes them, and how one is found.

use std::collections::{BTreeMap, BTreeSet};

use crewbus_protocol::{
    Code, Name, Refusal, Role, Timestamp,
    escalation::{Asker, Escalation, EscalationState, EscalationToChiefAgentic, Escalations, Event, List},
    shorten,
};
use crewbus_replica::{ArchiveIndex, Counter, Deadline, Effects, Reply, paginate};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{Cx, Decided, NOTICES};

/// In the index, the id of a question that joined another has this before it.
const JOINED: &str = "~";

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Desk {
    /// By the text of the id, so that the start of one can be looked up.
    pub(crate) open: BTreeMap<String, Item>,
    /// Questions whose task is being blocked, by ticket.
    pub(crate) pending: BTreeMap<String, EscalationToChiefAgentic>,
    /// Closed questions whose actions are being carried out, by ticket.
    pub(crate) closing: BTreeMap<String, Closing>,
    pub(crate) unnoticed: BTreeSet<Uuid>,
    #[serde(skip)]
    pools: BTreeMap<String, Uuid>,
    /// How many open questions each agent was the first to ask.
    #[serde(skip)]
    pub(crate) raised_by: Counter<Name>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Item {
    pub escalation: Escalation,
    pub pool: Option<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Closing {
    pub escalation_id: Uuid,
    pub steps: usize,
    pub problems: Vec<String>,
}

/// What the index has under an id.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Kept {
    Joined(Uuid),
    Itself(Box<Escalation>),
}

pub(crate) fn audience(escalation: &Escalation) -> Vec<Name> {
    let names: BTreeSet<_> = escalation.askers.iter().map(|asker| &asker.agent).collect();
    names.into_iter().cloned().collect()
}

fn may_see(escalation: &Escalation, cx: &Cx) -> bool {
    let mut askers = escalation.askers.iter().map(|asker| &asker.agent).chain([&escalation.question.from_agent]);
    askers.any(|asker| asker == cx.caller_name()) || cx.caller_has_role(Role::Chief)
}

impl Desk {
    pub(crate) fn escalations(&self) -> impl Iterator<Item = &Escalation> {
        self.open.values().map(|item| &item.escalation)
    }

    pub(crate) fn get(&self, id: Uuid) -> Option<&Escalation> {
        self.open.get(&id.to_string()).map(|item| &item.escalation)
    }

    pub(crate) fn in_pool(&self, pool: &str) -> Option<&Escalation> {
        self.get(*self.pools.get(pool)?)
    }

    /// By any id that it was asked under, or the start of one. An open one is preferred, as a person would mean.
    pub(crate) fn find(&self, id: &str, finished: &ArchiveIndex) -> Result<Escalation, Refusal> {
        let id = id.trim().to_ascii_lowercase();
        let open = self.open.range(id.clone()..).take_while(|(key, _)| key.starts_with(&id));
        let mut found: Vec<_> = open.take(2).map(|(_, item)| Kept::Itself(item.escalation.clone().into())).collect();
        for key in [id.clone(), format!("{JOINED}{id}")] {
            if found.is_empty() {
                found = finished.starting_with(&key, 2)?;
            }
        }
        match (found.pop(), found.is_empty()) {
            (Some(Kept::Itself(escalation)), true) => Ok(*escalation),
            (Some(Kept::Joined(first)), true) => self.find(&first.to_string(), finished),
            (Some(_), false) => {
                Err(Refusal::invalid("id", format!("several escalations begin {id:?}; give more of the id")))
            }
            (None, _) => Err(Code::NotFound
                .because(format!("there is no escalation {}; `crewbus escalations` lists them", shorten(&id, 40)))),
        }
    }

    pub(crate) fn visible(&self, id: &str, cx: &Cx) -> Result<Escalation, Refusal> {
        Some(self.find(id, &cx.archive)?).filter(|escalation| may_see(escalation, cx)).ok_or_else(|| {
            Code::Forbidden
                .because("that escalation is between its askers and the Chief; `crewbus escalations` lists yours")
        })
    }

    pub(crate) fn list(&self, List { all, cursor }: &List, cx: Cx) -> Decided {
        let after = cursor.as_deref().unwrap_or_default();
        let open = self.open.range(after.to_owned()..).filter(|(key, _)| *key != after);
        let open = open.map(|(key, item)| (key.clone(), Kept::Itself(item.escalation.clone().into())));
        let crewbus_replica::Page { items: kept, cursor } =
            if *all { cx.archive.paginate_with(cursor.as_deref(), open)? } else { paginate(open) };
        let escalations =
            kept.into_iter().filter_map(|kept| if let Kept::Itself(one) = kept { Some(*one) } else { None });
        let escalations = escalations.filter(|escalation| may_see(escalation, &cx)).collect();
        Reply::success(&Escalations { escalations, cursor: cursor.filter(|key| !key.starts_with(JOINED)) }).into()
    }

    pub(crate) fn record(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<Uuid>) {
        match event {
            Event::EscalationPending { request_key: ticket, escalation } => {
                _ = self.pending.insert(ticket.clone(), escalation.clone())
            }
            Event::EscalationClosing { request_key: ticket, escalation_id, steps } => {
                let closing = Closing { escalation_id: *escalation_id, steps: *steps, problems: Vec::new() };
                self.closing.insert(ticket.clone(), closing);
            }
            Event::EscalationStepFinished { request_key: ticket, problem } => {
                let closing = self.closing.get_mut(ticket).expect("only a closing has steps");
                closing.steps -= 1;
                closing.problems.extend(problem.clone());
            }
            Event::EscalationSettled { request_key: ticket } => {
                _ = (self.pending.remove(ticket), self.closing.remove(ticket))
            }
            Event::EscalationRaised { escalation: question, pool, remind_at } => {
                let (id, agent) = (question.escalation_id, question.from_agent.clone());
                let escalation = Escalation {
                    state: EscalationState::Open,
                    count: 1,
                    decision: None,
                    raised_at: at,
                    askers: vec![Asker { agent, escalation_id: id, task_id: question.task_id.clone() }],
                    remind_at: *remind_at,
                    reminders: 0,
                    used_at: None,
                    question: question.clone(),
                };
                self.pools.extend(pool.clone().map(|pool| (pool, id)));
                self.raised_by.increment(&question.from_agent);
                self.open.insert(id.to_string(), Item { escalation, pool: pool.clone() });
                self.call_for_notice(id, *remind_at, effects);
            }
            Event::EscalationJoined { escalation_id, asker, remind_at } => {
                let open = self.open_mut(escalation_id);
                (open.count, open.remind_at) = (open.count + 1, *remind_at);
                if asker.task_id.is_some() || !open.askers.iter().any(|earlier| earlier.agent == asker.agent) {
                    open.askers.push(asker.clone());
                }
                effects.start_timer(*escalation_id, Deadline::At(*remind_at));
                effects.archive(format!("{JOINED}{}", asker.escalation_id), &Kept::Joined(*escalation_id));
            }
            Event::EscalationLeft { escalation_id, askers } => {
                self.open_mut(escalation_id).askers.retain(|asker| !askers.contains(&asker.escalation_id));
            }
            Event::EscalationReminded { escalation_id, remind_at } => {
                let open = self.open_mut(escalation_id);
                (open.reminders, open.remind_at) = (open.reminders + 1, *remind_at);
                self.call_for_notice(*escalation_id, *remind_at, effects);
            }
            Event::EscalationNotified { escalation_ids } => {
                escalation_ids.iter().for_each(|id| _ = self.unnoticed.remove(id))
            }
            Event::EscalationDecided { escalation_id, decision } => self.close(escalation_id, effects, |escalation| {
                (escalation.state, escalation.decision) = (EscalationState::Decided, Some(decision.clone()));
            }),
            Event::EscalationWithdrawn { escalation_id } => {
                self.close(escalation_id, effects, |escalation| escalation.state = EscalationState::Withdrawn);
            }
            Event::EscalationUsed { escalation } => effects.archive(escalation.question.escalation_id, escalation),
        }
    }

    fn open_mut(&mut self, id: &Uuid) -> &mut Escalation {
        &mut self.open.get_mut(&id.to_string()).expect("only an open escalation changes").escalation
    }

    fn call_for_notice(&mut self, id: Uuid, remind_at: Timestamp, effects: &mut Effects<Uuid>) {
        self.unnoticed.insert(id);
        effects.wake_waiters(NOTICES);
        effects.start_timer(id, Deadline::At(remind_at));
    }

    fn close(&mut self, id: &Uuid, effects: &mut Effects<Uuid>, change: impl FnOnce(&mut Escalation)) {
        let Item { mut escalation, pool } =
            self.open.remove(&id.to_string()).expect("only an open escalation is closed");
        pool.iter().for_each(|pool| _ = self.pools.remove(pool));
        self.raised_by.decrement(&escalation.question.from_agent);
        self.unnoticed.remove(id);
        change(&mut escalation);
        effects.cancel_timer(*id);
        effects.archive(id, &escalation);
        effects.wake_waiters(id.to_string());
    }

    pub(crate) fn rebuild(&mut self) {
        for Item { escalation: Escalation { question, .. }, pool } in self.open.values() {
            self.pools.extend(pool.clone().map(|pool| (pool, question.escalation_id)));
            self.raised_by.increment(&question.from_agent);
        }
    }
}
