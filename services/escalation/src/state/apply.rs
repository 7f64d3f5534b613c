//! How each event changes the state.

use crewbus_protocol::{
    Timestamp,
    escalation::{Asker, Escalation, EscalationState, EscalationToChiefAgentic, Event},
};
use crewbus_replica::{Deadline, Effects};
use uuid::Uuid;

use super::{
    ArchiveEntry, Closing, EscalationService, Indexes, JOINED_KEY_PREFIX, OpenEscalation, UNNOTIFIED_WAKE_KEY, asker_of,
};

impl EscalationService {
    pub(crate) fn apply_event(&mut self, event: &Event, at: Timestamp, effects: &mut Effects<Uuid>) {
        match event {
            Event::EscalationPending { request_key, escalation } => {
                self.pending.insert(request_key.clone(), escalation.clone());
            }
            Event::EscalationClosing { request_key, escalation_id, steps } => {
                let closing = Closing { escalation_id: *escalation_id, steps_left: *steps, problems: Vec::new() };
                self.closing.insert(request_key.clone(), closing);
            }
            Event::EscalationStepFinished { request_key, problem } => {
                let closing = self.closing.get_mut(request_key).expect("only a closing has steps");
                closing.steps_left -= 1;
                if let Some(problem) = problem {
                    closing.problems.push(problem.clone());
                }
            }
            Event::EscalationSettled { request_key } => {
                self.pending.remove(request_key);
                self.closing.remove(request_key);
            }
            Event::EscalationRaised { escalation: question, pool, remind_at } => {
                let open = OpenEscalation { escalation: new_escalation(question, at, *remind_at), pool: pool.clone() };
                self.indexes.add(&open);
                self.open.insert(question.escalation_id.to_string(), open);
                self.request_notice(question.escalation_id, *remind_at, effects);
            }
            Event::EscalationJoined { escalation_id, asker, remind_at } => {
                self.add_asker(*escalation_id, asker, *remind_at, effects);
            }
            Event::EscalationLeft { escalation_id, askers } => {
                self.open_mut(*escalation_id).askers.retain(|asker| !askers.contains(&asker.escalation_id));
            }
            Event::EscalationReminded { escalation_id, remind_at } => {
                let escalation = self.open_mut(*escalation_id);
                escalation.reminders += 1;
                escalation.remind_at = *remind_at;
                self.request_notice(*escalation_id, *remind_at, effects);
            }
            Event::EscalationNotified { escalation_ids } => {
                for id in escalation_ids {
                    self.unnotified.remove(id);
                }
            }
            Event::EscalationDecided { escalation_id, decision } => {
                let escalation = self.open_mut(*escalation_id);
                escalation.state = EscalationState::Decided;
                escalation.decision = Some(decision.clone());
                self.move_to_archive(*escalation_id, effects);
            }
            Event::EscalationWithdrawn { escalation_id } => {
                self.open_mut(*escalation_id).state = EscalationState::Withdrawn;
                self.move_to_archive(*escalation_id, effects);
            }
            Event::EscalationUsed { escalation } => effects.archive(escalation.question.escalation_id, escalation),
        }
    }

    /// Fills the indexes, which a snapshot leaves empty.
    pub(crate) fn index_all(&mut self) {
        for open in self.open.values() {
            self.indexes.add(open);
        }
    }

    fn open_mut(&mut self, id: Uuid) -> &mut Escalation {
        let open = self.open.get_mut(&id.to_string()).expect("only an open escalation changes");
        &mut open.escalation
    }

    fn add_asker(&mut self, id: Uuid, asker: &Asker, remind_at: Timestamp, effects: &mut Effects<Uuid>) {
        let escalation = self.open_mut(id);
        escalation.count += 1;
        escalation.remind_at = remind_at;

        // An agent is listed again only for a task, which must be unblocked later.
        let is_new_agent = escalation.askers.iter().all(|earlier| earlier.agent != asker.agent);
        if is_new_agent || asker.task_id.is_some() {
            escalation.askers.push(asker.clone());
        }

        effects.start_timer(id, Deadline::At(remind_at));
        effects.archive(format!("{JOINED_KEY_PREFIX}{}", asker.escalation_id), &ArchiveEntry::JoinedTo(id));
    }

    /// Marks the escalation as due a notice, and schedules its next reminder.
    fn request_notice(&mut self, id: Uuid, remind_at: Timestamp, effects: &mut Effects<Uuid>) {
        self.unnotified.insert(id);
        effects.wake_waiters(UNNOTIFIED_WAKE_KEY);
        effects.start_timer(id, Deadline::At(remind_at));
    }

    /// Also wakes those who wait for its decision.
    fn move_to_archive(&mut self, id: Uuid, effects: &mut Effects<Uuid>) {
        let closed = self.open.remove(&id.to_string()).expect("only an open escalation is closed");
        self.indexes.remove(&closed);
        self.unnotified.remove(&id);
        effects.cancel_timer(id);
        effects.archive(id, &closed.escalation);
        effects.wake_waiters(id.to_string());
    }
}

fn new_escalation(question: &EscalationToChiefAgentic, raised_at: Timestamp, remind_at: Timestamp) -> Escalation {
    Escalation {
        state: EscalationState::Open,
        count: 1,
        decision: None,
        raised_at,
        askers: vec![asker_of(question)],
        remind_at,
        reminders: 0,
        used_at: None,
        question: question.clone(),
    }
}

impl Indexes {
    fn add(&mut self, open: &OpenEscalation) {
        let question = &open.escalation.question;
        if let Some(pool) = &open.pool {
            self.id_by_pool.insert(pool.clone(), question.escalation_id);
        }
        self.count_by_first_asker.increment(&question.from_agent);
    }

    fn remove(&mut self, open: &OpenEscalation) {
        if let Some(pool) = &open.pool {
            self.id_by_pool.remove(pool);
        }
        self.count_by_first_asker.decrement(&open.escalation.question.from_agent);
    }
}
