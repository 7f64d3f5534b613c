//! How much of a repository's integration branch has reached the user's own branch.

use crewbus_protocol::{pluralize, shorten, task::Commit};
use serde::{Deserialize, Serialize};

const MAX_TITLES: usize = 5;
const MAX_TITLE_CHARS: usize = 100;

/// The shipping state of one repository.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shipping {
    /// The latest commit that the user's branch is known to have.
    pub shipped: Option<Commit>,
    /// The commit that the Chief has approved, until someone reports on its merge.
    pub approved: Option<Commit>,
    /// How many tasks have been merged since the user's branch last had them all.
    #[serde(rename = "tasks")]
    unshipped_count: usize,
    /// The titles of the first of those tasks.
    #[serde(rename = "titles")]
    unshipped_titles: Vec<String>,
    /// The merge of the last of those tasks. It need not be the head: following the user's branch moves the head, but
    /// adds nothing to ship.
    #[serde(rename = "unshipped")]
    pub last_unshipped_merge: Option<Commit>,
}

impl Shipping {
    pub fn add_merged_task(&mut self, title: &str, merge: &Commit) {
        self.unshipped_count += 1;
        self.last_unshipped_merge = Some(merge.clone());
        if self.unshipped_titles.len() < MAX_TITLES {
            self.unshipped_titles.push(shorten(title, MAX_TITLE_CHARS));
        }
    }

    /// An approval is good for one try, whether or not that succeeds.
    pub fn use_approval(&mut self, commit: &Commit) {
        if self.approved.as_ref() == Some(commit) {
            self.approved = None;
        }
    }

    /// Notes that the user's branch has `commit`. `head` is the head of the integration branch.
    pub fn mark_shipped(&mut self, commit: &Commit, head: Option<&Commit>) {
        self.shipped = Some(commit.clone());

        let has_every_task = head == Some(commit) || self.last_unshipped_merge.as_ref() == Some(commit);
        if has_every_task {
            self.unshipped_count = 0;
            self.unshipped_titles = Vec::new();
            self.last_unshipped_merge = None;
        }
    }

    /// A sentence for the Chief that lists the unshipped tasks.
    pub fn describe_unshipped(&self) -> String {
        let count = pluralize(self.unshipped_count, "verified task");
        let titles = self.unshipped_titles.join("; ");
        let ending = if self.unshipped_count > self.unshipped_titles.len() { "; …" } else { "." };
        format!("It holds {count}: {titles}{ending}")
    }
}
