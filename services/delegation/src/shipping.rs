//! The Chief's approval to merge one commit into their own branch. The bus runs no git, so someone who can reports back.

use crewbus_protocol::{
    Code, Name, Repository,
    delegation::{Event, ReportShipped, Ship, Shipment},
    mail::{MessageType, Payload},
    pluralize, shorten,
    task::Commit,
};
use crewbus_replica::Reply;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Cx, Decided, Tasks, attempts::quoted};

const TITLES: usize = 5;

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shipping {
    /// The latest commit that the user's branch is known to have.
    pub shipped: Option<Commit>,
    pub approved: Option<Commit>,
    /// How many tasks have been merged since the user had the head, and the titles of the first.
    tasks: usize,
    titles: Vec<String>,
    /// The merge of the last of them. Following the user's branch moves the head, and adds nothing to ship.
    pub unshipped: Option<Commit>,
}

impl Shipping {
    pub fn add(&mut self, title: &str, merge: &Commit) {
        (self.tasks, self.unshipped) = (self.tasks + 1, Some(merge.clone()));
        self.titles.extend((self.titles.len() < TITLES).then(|| shorten(title, 100)));
    }

    pub fn end(&mut self, commit: &Commit, is_merged: bool, head: Option<&Commit>) {
        self.approved.take_if(|approved| approved == commit);
        if is_merged {
            self.shipped = Some(commit.clone());
        }
        if is_merged && [head, self.unshipped.as_ref()].contains(&Some(commit)) {
            (self.tasks, self.titles, self.unshipped) = Default::default();
        }
    }

    pub fn contents(&self) -> String {
        let more = if self.tasks > self.titles.len() { "; …" } else { "." };
        format!("It holds {}: {}{more}", pluralize(self.tasks, "verified task"), self.titles.join("; "))
    }
}

pub(crate) fn shipment(repository: &Repository, commit: &Commit) -> Decided {
    Reply::success(&Shipment { repository: repository.clone(), commit: commit.clone() }).into()
}

impl Tasks {
    fn shipping_of(&self, repository: &Repository) -> Result<&Shipping, crewbus_protocol::Refusal> {
        self.shipping
            .get(repository)
            .ok_or_else(|| Code::NotFound.because("no work has been merged in that repository"))
    }

    pub(crate) fn approve(&self, Ship { repository, commit }: &Ship, cx: Cx) -> Decided {
        self.shipping_of(repository)?;
        cx.record(Event::ShipApproved { repository: repository.clone(), commit: commit.clone() });
        shipment(repository, commit)
    }

    pub(crate) fn shipped(&self, ReportShipped { repository, commit, problem }: &ReportShipped, cx: Cx) -> Decided {
        let Shipping { approved, shipped, .. } = self.shipping_of(repository)?;
        if approved.as_ref() == Some(commit) || (problem.is_none() && shipped.as_ref() != Some(commit)) {
            let problem = problem.as_deref().map(quoted);
            if let Some(problem) = problem.as_ref().filter(|_| !cx.caller_name().is_chief()) {
                let summary =
                    format!("{} was not shipped, so ask again with `crewbus ship`: {problem}", commit.short());
                cx.send_mail(
                    &Name::chief(),
                    commit.as_str(),
                    MessageType::StatusUpdate,
                    Payload::with_summary(summary, json!({})),
                );
            }
            cx.record(Event::ShipEnded { repository: repository.clone(), commit: commit.clone(), problem });
        }
        shipment(repository, commit)
    }
}
