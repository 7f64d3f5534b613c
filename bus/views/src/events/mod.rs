//! Puts a ledger event into words. The sentence follows the name of the event's agent.

mod accounts;
mod adapters;
mod models;

use crewbus_protocol::ServiceEvent;
use crewbus_protocol::{
    ServiceName, access,
    asp::{AspEvent, EventType},
    delegation, escalation, lease,
    ledger::LoggedEvent,
    mail, memory, pluralize, registry,
    resource::summarize_resources,
    shorten, status,
    task::{Attempt, AttemptOutcome},
};

use crate::text::joined;

const QUOTED_CHARS: usize = 120;

/// `None` for the steps between services, which say nothing that another event does not.
pub fn describe_event(event: &LoggedEvent) -> Option<String> {
    match event.service {
        ServiceName::Access => typed_event(event).map(about_access),
        ServiceName::Registry => typed_event(event).map(about_registry),
        ServiceName::Lease => typed_event(event).map(about_lease),
        ServiceName::Delegation => typed_event(event).map(about_task),
        ServiceName::Mail => typed_event(event).map(about_mail),
        ServiceName::Escalation => typed_event(event).map(about_escalation),
        ServiceName::Status => typed_event(event).map(about_status),
        ServiceName::Memory => typed_event(event).map(about_memory),
        ServiceName::Usage => typed_event(event).map(accounts::about_usage),
        ServiceName::Tools => typed_event(event).map(accounts::about_tool),
        ServiceName::Prompts => typed_event(event).map(models::about_prompt),
        ServiceName::Eval => typed_event(event).map(models::about_eval),
        ServiceName::Conversation => typed_event(event).map(models::about_call),
        ServiceName::A2a => typed_event(event).map(adapters::about_a2a),
        ServiceName::Ofp => typed_event(event).map(adapters::about_floor),
        ServiceName::Invoker | ServiceName::Runner | ServiceName::Ledger | ServiceName::Gateway => None,
    }
    // A kind that a newer bus has added.
    .unwrap_or_else(|| Some(event.kind.clone()))
}

pub fn typed_event<E: ServiceEvent>(event: &LoggedEvent) -> Option<E> {
    E::from_json(&serde_json::to_string(event).ok()?).ok()
}

fn first_line(text: &str) -> String {
    shorten(text.lines().next().unwrap_or_default(), QUOTED_CHARS)
}

fn because(reason: Option<&str>) -> String {
    reason.filter(|reason| !reason.is_empty()).map(|reason| format!(": {}", first_line(reason))).unwrap_or_default()
}

fn about_access(event: access::Event) -> Option<String> {
    Some(match event {
        access::Event::TokenIssued { name, .. } if name.is_enroller() => return None,
        access::Event::TokenIssued { roles, .. } => format!("got a token as {}", joined(roles)),
        access::Event::TokenRevoked { .. } => "had its tokens revoked".to_owned(),
    })
}

fn about_registry(event: registry::Event) -> Option<String> {
    Some(match event {
        registry::Event::AgentAdded { .. } => "joined the crew".to_owned(),
        registry::Event::AgentUpdated { capabilities, .. } => format!("can do {}", joined(capabilities)),
        registry::Event::AgentAssigned { agent_task: Some(role), .. } => format!("works in the role {}", role.agent_id),
        registry::Event::AgentAssigned { agent_task: None, .. } => "left its role".to_owned(),
        registry::Event::AgentPaused { reason, .. } => format!("was paused{}", because(reason.as_deref())),
        registry::Event::AgentResumed { reason, .. } => format!("was resumed{}", because(reason.as_deref())),
        registry::Event::AgentDefined { revision, .. } => {
            format!("has revision {} of its definition", revision.revision)
        }
        registry::Event::AgentLiveness { transition, .. } => {
            format!("is {}: {}", transition.to_state, first_line(&transition.reason))
        }
        registry::Event::AgentToolsPassed { .. } => "passed its evals, and may call its new tools".to_owned(),
        registry::Event::AgentScheduled { .. } => "is due, by its schedule".to_owned(),
        registry::Event::ThresholdsSet { .. } => "changed the thresholds of liveness and trust".to_owned(),
        registry::Event::SkillPublished { skill } => format!("published the skill {}", skill.slug),
        registry::Event::ScheduledRunSkipped { .. }
        | registry::Event::AgentCalibrated { .. }
        | registry::Event::AgentSeen { .. } => return None,
    })
}

fn about_lease(event: lease::Event) -> Option<String> {
    use lease::{EndReason, Event::*};
    Some(match event {
        LeaseGranted { lease } => {
            format!("leased {} for {}", summarize_resources(&lease.resources), crate::text::lease_term(&lease))
        }
        LeaseGrew { resources, .. } => format!("also leased {}", summarize_resources(&resources)),
        LeaseExtended { fence, ttl_ms } => format!("lengthened lease {fence} to {ttl_ms} ms"),
        LeaseRevoked { fence, reason } => format!("can no longer renew lease {fence}: {reason}"),
        LeaseReleased { resources, how: EndReason::Left, .. } => {
            format!("left {} unmerged", summarize_resources(&resources))
        }
        LeaseReleased { resources, how: EndReason::Forced, .. } => {
            format!("was made to give up {}", summarize_resources(&resources))
        }
        LeaseReleased { resources, .. } => format!("released {}", summarize_resources(&resources)),
        LeaseExpired { resources, .. } => format!("let its lease on {} run out", summarize_resources(&resources)),
        LeaseWaitBegan { waiter, .. } => format!("waits in line for {}", summarize_resources(&waiter.resources)),
        LeaseWaitEnded { granted: false, .. } => "left the line".to_owned(),
        PolicySet { policy } => format!("made {} {}", policy.entity_class, policy.policy),
        EntityWritten { entity, revision, .. } => format!("wrote revision {revision} of {entity}"),
        EntityConflict { entity, read, .. } => {
            format!("was refused a write of {entity}, which has changed since revision {read}")
        }
        EntityProposed { proposal } => format!("made proposal {} for {}", proposal.id, proposal.entity),
        EntityResolved { entity, proposal, accepted, .. } => {
            format!("{} proposal {proposal} for {entity}", if accepted { "accepted" } else { "turned down" })
        }
        LedgerRestored { .. } | LeasePlaced { .. } | LeaseWaitEnded { .. } | LeaseWanted { .. } => return None,
    })
}

fn about_task(event: delegation::Event) -> Option<String> {
    use delegation::Event::*;
    Some(match event {
        TaskAdded { task_id, task, .. } => format!("added {task_id}: {}", first_line(&task.title)),
        TaskUpdated { task_id, task, .. } => format!("changed {task_id}: {}", first_line(&task.title)),
        AgentDelegation { task_id, to_agent_id, .. } => format!("delegated {task_id} to {to_agent_id}"),
        TaskExamined { task_id, .. } => format!("examines {task_id}, whose checks have passed"),
        TaskHeld { task_id, assumption_id } => format!("held {task_id}, which rests on {assumption_id}"),
        TaskHalted { task_id, reason: Some(reason) } => format!("stopped {task_id}, since {reason}"),
        TaskHalted { task_id, reason: None } | TaskResumed { task_id, .. } => format!("let {task_id} go on"),
        ShipApproved { commit, .. } => format!("approved shipping {}", commit.short()),
        ShipEnded { commit, problem: None, .. } => format!("shipped {}", commit.short()),
        ShipEnded { commit, problem: Some(why), .. } => {
            format!("could not ship {}: {}", commit.short(), first_line(&why))
        }
        TaskWaitsForFiles { task_id, resource, holder, held_for: Some(held_for) } => {
            format!("cannot start {task_id} yet: {holder} has {resource} for {held_for}")
        }
        TaskWaitsForFiles { task_id, resource, holder, held_for: None }
        | TaskUnreserved { task_id, holder: Some(holder), resource: Some(resource) } => {
            format!("cannot start {task_id} yet: {holder} has {resource}")
        }
        TaskClaimed { task_id, .. } => format!("claimed {task_id}"),
        TaskClaimRevoked { task_id, reason, .. } => format!("can no longer renew {task_id}: {reason}"),
        TaskProgress { task_id, note } => format!("on {task_id}: {}", first_line(&note)),
        TaskSubmitted { task_id, commit, .. } => {
            format!("submitted {task_id}{}", commit.map(|commit| format!(" as {}", commit.short())).unwrap_or_default())
        }
        TaskFilesAdded { task_id, files } => format!("added {} to {task_id}", summarize_resources(&files)),
        TaskReverted { task_id, .. } => format!("took {task_id} out again"),
        CircuitBreakerOpened { output, .. } => format!("keeps failing in the same way: {}", first_line(&output)),
        BaseFollowed { merge, .. } => {
            format!("followed the base branch; crew/integration is at {}", merge.commit.short())
        }
        CheckFlaked { check, commit, .. } => format!("found `{}` flaky on {}", first_line(&check), commit.short()),
        TaskReferred { task_id, reason, .. } => {
            format!("left {task_id} for a person to verify: {}", first_line(&reason))
        }
        TaskApproved { task_id, evidence, .. } => format!("approved {task_id}: {}", first_line(&evidence)),
        TaskAttemptEnded { task_id, attempt: Attempt { outcome, output, .. } } => {
            let what = match outcome {
                AttemptOutcome::Passed => format!("had its work on {task_id} verified"),
                AttemptOutcome::Rejected => format!("was sent back on {task_id}"),
                AttemptOutcome::Failed => format!("failed at {task_id}"),
                AttemptOutcome::Lost => format!("lost {task_id}"),
                AttemptOutcome::Blocked | AttemptOutcome::Released => format!("put {task_id} down, using no attempt"),
                AttemptOutcome::Returned => format!("got {task_id} back, using no attempt"),
                AttemptOutcome::HarnessBlocked => {
                    format!("needs a person before it can go on with {task_id}, which uses no attempt")
                }
                AttemptOutcome::SetupFailed => format!("could not set up for {task_id}, which uses no attempt"),
                AttemptOutcome::Canceled | AttemptOutcome::TakenOver => format!("was taken off {task_id}"),
            };
            what + &because(Some(&output))
        }
        TaskBlocked { task_id, blocked_by, escalation_id: None } => {
            format!("made {task_id} wait for {}", joined(blocked_by))
        }
        TaskDone { task_id, merge: Some(merge) } => {
            format!("finished {task_id}; crew/integration is at {}", merge.commit.short())
        }
        TaskDone { task_id, merge: None } => format!("finished {task_id}"),
        TaskFailed { task_id } => format!("used the last attempt at {task_id}, which now waits for the Chief"),
        TaskAbandoned { task_id } => format!("got no result for {task_id} in time, so it is abandoned"),
        TaskCanceled { task_id, reason } => format!("canceled {task_id}{}", because(reason.as_deref())),
        LedgerRestored { .. } => "restored the ledger from a backup".to_owned(),
        TaskAsked { task_id, question, .. } => format!("asked about {task_id}: {}", first_line(&question)),
        TaskReplied { task_id, answer, .. } => format!("replied about {task_id}: {}", first_line(&answer)),
        TaskReopened { task_id, .. } => format!("reopened {task_id}"),
        TaskReserved { .. }
        | TaskUnreserved { .. }
        | TaskFilesFreed { .. }
        | TaskKeptForAuthor { .. }
        | WorkerFailed { .. }
        | CircuitBreakerReset { .. }
        | TaskBlocked { .. }
        | HoldingBegan { .. }
        | HoldingEnded { .. }
        | AlarmRaised { .. }
        | AlarmsCleared { .. }
        | TaskAnswered { .. } => return None,
    })
}

fn about_mail(event: mail::Event) -> Option<String> {
    Some(match event {
        mail::Event::MessageDelivered { message, .. } => format!(
            "sent {} a {}{}",
            message.to_agent,
            message.message_type,
            because(message.payload.summary.as_deref())
        ),
        mail::Event::MessagesRead { message_ids, .. } => format!("read {}", pluralize(message_ids.len(), "message")),
        mail::Event::MessagesLapsed { message_ids, .. } => {
            format!("ended the run that {} had waited for", pluralize(message_ids.len(), "message"))
        }
        mail::Event::MessageOverdue { unread_by, .. } => {
            format!("has an urgent message that {} has not read", joined(unread_by))
        }
        mail::Event::ExchangeCapped { between: [a, b] } => {
            format!("was stopped: {a} and {b} kept answering each other with nothing done")
        }
        mail::Event::ExchangeRenewed { .. }
        | mail::Event::MessagePending { .. }
        | mail::Event::MessageSettled { .. } => return None,
    })
}

fn about_escalation(event: escalation::Event) -> Option<String> {
    use escalation::Event::*;
    Some(match event {
        EscalationRaised { escalation, .. } => {
            format!("asked the Chief ({}): {}", escalation.short_id(), first_line(&escalation.situation.summary))
        }
        EscalationDecided { escalation_id, decision } => {
            format!("chose {:?} for {:.8}", decision.label, escalation_id.to_string())
        }
        EscalationWithdrawn { escalation_id } => {
            format!("no longer needs an answer to {:.8}", escalation_id.to_string())
        }
        EscalationJoined { escalation_id, .. } => format!("asked the same as {:.8}", escalation_id.to_string()),
        EscalationLeft { escalation_id, .. } => {
            format!("no longer waits for {:.8}, though others do", escalation_id.to_string())
        }
        EscalationReminded { escalation_id, .. } => {
            format!("still waits for an answer to {:.8}", escalation_id.to_string())
        }
        EscalationUsed { escalation } => format!("used the decision on {}", escalation.question.short_id()),
        EscalationPending { .. }
        | EscalationClosing { .. }
        | EscalationStepFinished { .. }
        | EscalationSettled { .. }
        | EscalationNotified { .. } => return None,
    })
}

fn about_memory(event: memory::Event) -> Option<String> {
    use memory::Event::*;
    Some(match event {
        AssumptionRecorded { assumption } => {
            format!("recorded the assumption {}: {}", assumption.id, first_line(&assumption.claim))
        }
        AssumptionDocumented { assumption_id, evidence } => {
            format!("read that {assumption_id} holds: {}", first_line(&evidence.text))
        }
        AssumptionVerified { assumption_id, evidence } => {
            format!("verified {assumption_id}: {}", first_line(&evidence.text))
        }
        AssumptionFailed { assumption_id, evidence } => {
            format!("found that {assumption_id} does not hold: {}", first_line(&evidence.text))
        }
        AssumptionStale { assumption_id } => {
            format!("no longer counts {assumption_id} as verified; it must be run again")
        }
        // Delegation's own events tell of attempts.
        DecisionRecorded { decision } if decision.task_id.is_some() && decision.summary.is_none() => return None,
        DecisionRecorded { decision } => {
            format!(
                "made the {} decision {}{}",
                decision.kind,
                decision.id,
                because(decision.error.or(decision.summary).as_deref())
            )
        }
        DecisionMarked { decision, .. } => format!("had {} {}", decision.id, decision.mark?.verdict),
        ObservationShared { note } => format!("observed of {}: {}", note.about, first_line(&note.text)),
        ObservationForgotten { about, author } => format!("took back what {author} observed of {about}"),
        AssumptionRestedOn { .. } | FailurePending { .. } | FailureSettled { .. } | CalibrationReported {} => {
            return None;
        }
    })
}

fn about_status(event: status::Event) -> Option<String> {
    let event = match event {
        // Delegation's own events tell of the bus's tasks.
        status::Event::StatusChanged { reporter, event }
            if reporter.is_service()
                && event
                    .string_field("contextId")
                    .zip(event.string_field("taskId"))
                    .is_some_and(|(bus, own)| own.starts_with(bus)) =>
        {
            return None;
        }
        status::Event::StatusChanged { event, .. } => event,
        status::Event::GuardrailGap { state } => {
            return Some(format!("is a guardrail and is {state}, which leaves a gap"));
        }
        status::Event::QuarantineConfirmed { by: service, .. } => {
            return Some(format!("is barred by the {service} service"));
        }
        status::Event::StatusOutOfOrder { .. }
        | status::Event::AgentForgotten { .. }
        | status::Event::TelemetryCounted { .. } => return None,
    };
    let field = |name| event.string_field(name).unwrap_or_default();
    let AspEvent { event_type, reason, .. } = &event;
    let what = match event_type {
        EventType::Register => "came online".to_owned(),
        EventType::Deregister => "went offline".to_owned(),
        EventType::Heartbeat
            if matches!(field("lifecycle"), "busy" | "idle") && matches!(field("health"), "" | "healthy") =>
        {
            return None;
        }
        EventType::Heartbeat => {
            format!("is {}", joined(["lifecycle", "health"].iter().filter_map(|name| event.string_field(name))))
        }
        EventType::FloorChange => format!("has the floor state {} in {}", field("to"), field("conversationId")),
        EventType::StateChange if field("dimension") == "task" => {
            format!("has task {} {}", field("taskId"), field("to"))
        }
        EventType::StateChange => format!("is {}", field("to")),
    };
    Some(what + &because(reason.as_deref()))
}
