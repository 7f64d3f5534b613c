//! Withdrawing a question. An escalation stays open until the last of its askers has withdrawn.

use std::slice;

use crewbus_protocol::{
    Code, Refusal, Role, ServiceName,
    escalation::{Action, Asker, Escalation, EscalationState, EscalationToChiefAgentic, Event},
};
use crewbus_replica::{Context, Outcome};
use uuid::Uuid;

use crate::{
    closing::{reply_after_steps, require_open, unblock_tasks},
    pools::{alarm_pool, is_alarm_pool},
    state::{EscalationService, audience},
};

impl EscalationService {
    /// An agent withdraws only its own question. The Chief withdraws everyone's.
    pub(crate) fn withdraw(&self, id: &str, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let escalation = self.find_visible(id, cx)?;
        require_open(&escalation)?;

        let escalation_id = escalation.question.escalation_id;
        let is_chief = cx.caller_has_role(Role::Chief);
        if !is_chief && self.is_open_alarm(escalation_id) {
            let message = "the bus withdraws this escalation when its cause is gone; fix the cause instead";
            return Err(Code::Forbidden.because(message));
        }

        let mut leaving = escalation.askers.clone();
        if !is_chief {
            leaving.retain(|asker| asker.agent == *cx.caller_name());
        }
        remove_askers(&escalation, &leaving, cx);
        let steps = unblock_tasks(&leaving, None, cx);
        Ok(reply_after_steps(escalation_id, steps, cx))
    }

    /// Withdraws the question that was asked under this id, because its task is gone.
    pub(crate) fn withdraw_for_ended_task(&self, asked_id: Uuid, cx: &mut Context<Self>) {
        // Nobody waits for a reply, so if it cannot be found, there is nothing more to do.
        if let Ok(escalation) = self.find(&asked_id.to_string(), &cx.archive)
            && escalation.state == EscalationState::Open
            && let Some(asker) = escalation.askers.iter().find(|asker| asker.escalation_id == asked_id)
        {
            remove_askers(&escalation, slice::from_ref(asker), cx);
        }
    }

    /// Withdraws a service's alarm, because its cause is gone.
    pub(crate) fn withdraw_alarm(&self, service: ServiceName, topic: &str, cx: &mut Context<Self>) {
        if let Some(escalation) = self.open_in_pool(&alarm_pool(service, topic)) {
            remove_askers(escalation, &escalation.askers, cx);
        }
    }

    /// A stack has one open offer. So if `question` is an offer, this withdraws every other that would ship from its
    /// stack. One that names no branch may be about any of the repository's.
    pub(crate) fn withdraw_replaced_offers(&self, question: &EscalationToChiefAgentic, cx: &mut Context<Self>) {
        let merge = question.actions().find(|action| matches!(action, Action::Merge { .. }));
        let Some(Action::Merge { repository, base, .. }) = merge else { return };
        let ships_from_stack = |action: &Action| match action {
            Action::Merge { repository: other_repository, base: other_base, .. } => {
                other_repository == repository && (other_base.is_none() || other_base == base)
            }
            _ => false,
        };

        for open in self.open.values() {
            let escalation = &open.escalation;
            if escalation.question.actions().any(ships_from_stack) {
                remove_askers(escalation, &escalation.askers, cx);
                unblock_tasks(&escalation.askers, None, cx);
            }
        }
    }

    fn is_open_alarm(&self, id: Uuid) -> bool {
        self.get_open(id).and_then(|open| open.pool.as_deref()).is_some_and(is_alarm_pool)
    }
}

fn remove_askers(escalation: &Escalation, leaving: &[Asker], cx: &mut Context<EscalationService>) {
    let escalation_id = escalation.question.escalation_id;
    let event = if leaving.len() == escalation.askers.len() {
        Event::EscalationWithdrawn { escalation_id }
    } else {
        Event::EscalationLeft { escalation_id, askers: leaving.iter().map(|asker| asker.escalation_id).collect() }
    };
    let agent = leaving.first().map_or(&escalation.question.from_agent, |asker| &asker.agent);
    cx.record_private(agent, audience(escalation), event);
}
