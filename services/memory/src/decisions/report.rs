//! Sending the counts of decisions and marks to the services that act on them.

use crewbus_protocol::{
    ServiceName, decision::Decision, liveness::DecisionCounts, memory::Event, prompts::VersionRef,
    service_message::ServiceMessage,
};

use crate::{Context, state::Memory};

impl Memory {
    /// Sends `registry` the counts that it does not have yet. It decides each agent's liveness from them.
    pub(crate) fn report_calibration(&self, cx: &mut Context) {
        for (agent, added) in &self.decisions.unreported {
            let message = ServiceMessage::CalibrationAdded { name: agent.clone(), added: added.clone() };
            cx.send_message(ServiceName::Registry, message);
        }
        let own_name = cx.caller_name().clone();
        cx.record_private(&own_name, Vec::new(), Event::CalibrationReported {});
    }
}

/// Sends the counts to `prompts` if the decision names one of the bus's prompts, which have the form `id@version`.
pub(super) fn report_to_prompts(decision: &Decision, counts: DecisionCounts, cx: &mut Context) {
    if let Some(prompt) = decision.prompt_version.as_deref().and_then(VersionRef::parse) {
        cx.send_message(ServiceName::Prompts, ServiceMessage::PromptServed { prompt, counts });
    }
}
