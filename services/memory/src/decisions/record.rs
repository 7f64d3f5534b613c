//! Recording a decision: one that an agent reports, or an attempt at a task.

use crewbus_protocol::{
    Code, Label, Name, Refusal, ServiceName,
    decision::{Decision, DecisionReply, Marking, RecordDecision, Verdict},
    memory::Event,
    sanitize_line, secret,
    service_message::ServiceMessage,
    usage::{Channel, Sample},
};
use crewbus_replica::Reply;

use super::report::report_to_prompts;
use crate::{
    Context, Decided,
    state::{Memory, counts_for_decision, decision_id},
};

const MAX_KINDS_PER_AGENT: usize = 100;

impl Memory {
    pub(crate) fn record_decision(&self, request: &RecordDecision, cx: &mut Context) -> Decided {
        let agent = cx.caller_name().clone();
        self.require_room_for_kind(&agent, &request.kind)?;
        let decision = self.new_decision(&agent, request.clone(), cx);

        // What a disabled agent has spent still counts. So its refusal is a reply: an `Err` would discard the report.
        report_usage(&decision, cx);
        if let Err(refusal) = cx.crew.liveness(&agent).require_working(&agent) {
            return Reply::refusal(refusal).into();
        }

        report_to_prompts(&decision, counts_for_decision(&decision), cx);
        cx.record(Event::DecisionRecorded { decision: Box::new(decision.clone()) });
        Reply::success(&DecisionReply { decision }).into()
    }

    /// Records an attempt that has ended as a decision of its holder. `verdict` comes with the name of whoever gave it.
    pub(crate) fn record_attempt(
        &self,
        holder: &Name,
        details: RecordDecision,
        verdict: Option<(Verdict, Name)>,
        cx: &mut Context,
    ) {
        let mut decision = self.new_decision(holder, details, cx);
        decision.mark = verdict.map(|(verdict, by)| Marking { verdict, by, at: cx.now.wall, note: None });

        // The event is private because those of `delegation` already tell everyone about the attempt.
        cx.record_private(holder, vec![holder.clone()], Event::DecisionRecorded { decision: Box::new(decision) });
    }

    fn require_room_for_kind(&self, agent: &Name, kind: &Label) -> Result<(), Refusal> {
        if let Some(kinds) = self.decisions.recent_marks.get(agent)
            && kinds.len() >= MAX_KINDS_PER_AGENT
            && !kinds.contains_key(kind)
        {
            let message = format!("an agent has at most {MAX_KINDS_PER_AGENT} kinds of decision; reuse one");
            return Err(Code::TooLarge.because(message));
        }
        Ok(())
    }

    /// The next decision, with no mark. If `details` names no model, it has that of the agent's definition.
    fn new_decision(&self, agent: &Name, details: RecordDecision, cx: &Context) -> Decision {
        let redact = |text: String| secret::redact(&text).into_owned();
        Decision {
            id: decision_id(self.decisions.last_number + 1),
            agent_id: agent.clone(),
            at: cx.now.wall,
            kind: details.kind,
            summary: details.summary.map(redact),
            model: details.model.or_else(|| cx.crew.rights(agent).model.clone()),
            prompt_version: details.prompt_version.map(sanitize_line),
            latency_ms: details.latency_ms,
            usage: details.usage,
            task_id: details.task_id,
            error: details.error.map(redact),
            mark: None,
        }
    }
}

/// Has `usage` charge the decision's tokens and cost to its agent.
fn report_usage(decision: &Decision, cx: &mut Context) {
    if decision.usage.is_empty() {
        return;
    }
    let sample = Sample {
        usage: decision.usage,
        kind: Some(decision.kind.clone()),
        model: decision.model.clone(),
        task_id: decision.task_id.clone(),
        ..Sample::default()
    };
    let agent = decision.agent_id.clone();
    let message = ServiceMessage::UsageReported { agent, channel: Channel::Reported, samples: vec![sample] };
    cx.send_message(ServiceName::Usage, message);
}
