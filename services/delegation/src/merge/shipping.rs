//! Shipping: the Chief approves merging one commit of the integration branch into the user's branch. A judge or the
//! Chief's own command then does the merge, and reports how it went.

use crewbus_protocol::{
    Code, Name, Refusal, Repository,
    delegation::{Event, ReportShipped, Ship},
    mail::{MessageType, Payload},
    task::Commit,
};
use serde_json::json;

use super::shipment_reply;
use crate::{
    Context, Decided,
    common::text::truncate_task_text,
    state::{Shipping, Tasks},
};

impl Tasks {
    pub(crate) fn ship(&self, request: &Ship, cx: &mut Context) -> Decided {
        let Ship { repository, commit } = request;
        self.require_shipping(repository)?;
        cx.record(Event::ShipApproved { repository: repository.clone(), commit: commit.clone() });
        shipment_reply(repository, commit)
    }

    pub(crate) fn report_shipped(&self, request: &ReportShipped, cx: &mut Context) -> Decided {
        let ReportShipped { repository, commit, problem } = request;
        let shipping = self.require_shipping(repository)?;

        // Without an approval, a report matters only if it says that the user's branch has gained the commit.
        let is_approved = shipping.approved.as_ref() == Some(commit);
        let is_newly_shipped = problem.is_none() && shipping.shipped.as_ref() != Some(commit);
        if !is_approved && !is_newly_shipped {
            return shipment_reply(repository, commit);
        }

        let problem = problem.as_deref().map(truncate_task_text);
        if let Some(problem) = &problem
            && !cx.caller_name().is_chief()
        {
            mail_problem_to_chief(commit, problem, cx);
        }
        cx.record(Event::ShipEnded { repository: repository.clone(), commit: commit.clone(), problem });
        shipment_reply(repository, commit)
    }

    fn require_shipping(&self, repository: &Repository) -> Result<&Shipping, Refusal> {
        let shipping = self.shipping.get(repository);
        shipping.ok_or_else(|| Code::NotFound.because("no work has been merged in that repository"))
    }
}

fn mail_problem_to_chief(commit: &Commit, problem: &str, cx: &mut Context) {
    let summary = format!("{} was not shipped, so ask again with `crewbus ship`: {problem}", commit.short());
    let payload = Payload::with_summary(summary, json!({}));
    cx.send_mail(&Name::chief(), commit.as_str(), MessageType::StatusUpdate, payload);
}
