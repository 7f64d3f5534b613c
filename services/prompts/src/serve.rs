//! Chooses the version of a prompt for one call.

use std::collections::BTreeMap;

use crewbus_protocol::{Code, Label, Refusal, prompts::Stage};
use crewbus_replica::{Context, Outcome};

use crate::state::Library;

/// For each prompt, the number of calls that this leader has served while the prompt had a candidate.
pub type CallCounts = BTreeMap<Label, u64>;

impl Library {
    /// Serves the candidate for its share of the calls, and the live version for the rest.
    pub(crate) fn serve(&self, prompt_id: &Label, cx: &mut Context<Self>) -> Result<Outcome<Self>, Refusal> {
        let latest = self.versions(prompt_id)?.last().expect("a prompt has at least one version");

        if let Some(candidate) = self.latest_in_stage(prompt_id, Stage::Candidate) {
            let call_count = cx.memory.entry(prompt_id.clone()).or_default();
            *call_count += 1;
            if is_candidates_turn(*call_count, candidate.version.share.unwrap_or(0)) {
                return self.text_reply(candidate).into();
            }
        }

        let Some(live) = self.latest_in_stage(prompt_id, Stage::Live) else {
            let message = format!("no version of {prompt_id} may serve: {} is {}", latest.reference(), latest.stage());
            return Err(Code::GateFailed.because(message));
        };
        self.text_reply(live).into()
    }
}

/// Gives the candidate exactly its share of every hundred calls, evenly spread. Each call adds the share to a running
/// total, and the candidate gets the calls that take the total to or past a multiple of 100.
fn is_candidates_turn(call_number: u64, share_percent: u8) -> bool {
    let share = u64::from(share_percent);
    (call_number * share) % 100 < share
}
