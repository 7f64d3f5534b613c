//! A model of the repository and of the ledger.
//!
//! A task's name says how its submission behaves. One that begins with `bad` fails the check, one that begins with
//! `conflict` cannot be merged, and one that begins with `protected` is for the Chief. Any other is good.

use std::collections::BTreeSet;

use crewbus_protocol::{Fence, TaskId, task::Commit};

use crate::{BoardView, BrokenBase, Finding, LoadedSubmission, ReportOutcome, Source, SubmissionId, WaitsFor};

/// What a commit has in it.
#[derive(Clone, Default)]
pub struct Content {
    /// How many commits of the owner's it includes.
    pub version: usize,
    /// Whether the last of those fails the check.
    pub is_version_bad: bool,
    /// The tasks that are on top of them, in order.
    pub tasks: Vec<TaskId>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Waiting(WaitsFor),
    Merged,
    Rejected,
    Returned,
    Withdrawn,
}

pub struct Submission {
    pub id: SubmissionId,
    pub state: State,
}

pub struct Ledger {
    /// A commit's id is its index here.
    commits: Vec<Content>,
    pub tip: Commit,
    /// The owner's commit that the stack is built on.
    base: Commit,
    pub head: Option<Commit>,
    pub submissions: Vec<Submission>,
    pub is_red: bool,
    pub is_triage_in_review: bool,
}

pub fn is_named(task: &TaskId, prefix: &str) -> bool {
    task.as_str().starts_with(prefix)
}

fn commit_id(index: usize) -> Commit {
    format!("{index:040}").parse().unwrap()
}

impl Ledger {
    pub fn new() -> Self {
        Self {
            commits: vec![Content::default()],
            tip: commit_id(0),
            base: commit_id(0),
            head: Some(commit_id(0)),
            submissions: Vec::new(),
            is_red: false,
            is_triage_in_review: false,
        }
    }

    pub fn content(&self, commit: &Commit) -> &Content {
        &self.commits[commit.as_str().parse::<usize>().unwrap()]
    }

    fn add_commit(&mut self, content: Content) -> Commit {
        self.commits.push(content);
        commit_id(self.commits.len() - 1)
    }

    /// Names a commit by its content, as in `v1+a+b`.
    pub fn describe(&self, commit: &Commit) -> String {
        let content = self.content(commit);
        let mut text = format!("v{}", content.version);
        for task in &content.tasks {
            text += &format!("+{task}");
        }
        text
    }

    pub fn owner_commits_good_change(&mut self) {
        let version = self.content(&self.tip).version + 1;
        self.tip = self.add_commit(Content { version, ..Content::default() });
    }

    pub fn owner_commits_bad_change(&mut self) {
        let version = self.content(&self.tip).version + 1;
        self.tip = self.add_commit(Content { version, is_version_bad: true, ..Content::default() });
    }

    /// Gives the head a new id, as a merge by another judge would.
    pub fn move_head(&mut self) {
        if let Some(head) = &self.head {
            self.head = Some(self.add_commit(self.content(head).clone()));
        }
    }

    pub fn submit(&mut self, name: &str) {
        let id = SubmissionId { task: name.parse().unwrap(), fence: Fence(self.submissions.len() as u64 + 1) };
        self.submissions.push(Submission { id, state: State::Waiting(WaitsFor::Judge) });
    }

    pub fn submission(&mut self, name: &str) -> &mut Submission {
        self.submissions.iter_mut().find(|submission| submission.id.task.as_str() == name).unwrap()
    }

    pub fn load(&mut self, task: &TaskId) -> Option<LoadedSubmission> {
        let submission = self.submission(task.as_str());
        let State::Waiting(waits_for) = submission.state else { return None };
        Some(LoadedSubmission { id: submission.id.clone(), waits_for })
    }

    pub fn board(&self) -> BoardView {
        let mut to_judge = Vec::new();
        let mut to_review = Vec::new();
        for submission in &self.submissions {
            match submission.state {
                // A red base holds the submissions back.
                State::Waiting(WaitsFor::Judge) if self.is_red => {}
                State::Waiting(WaitsFor::Judge) => to_judge.push(submission.id.clone()),
                State::Waiting(_) => to_review.push(submission.id.clone()),
                _ => {}
            }
        }
        BoardView {
            head: self.head.clone(),
            base_commit: self.head.as_ref().map(|_| self.base.clone()),
            revision: 0,
            needs_replay: false,
            approved_offer: None,
            to_judge,
            to_review,
            triage: self.is_red.then(|| "triage".parse().unwrap()),
            is_triage_in_review: self.is_triage_in_review,
            is_exiting: false,
        }
    }

    /// The finding of a candidate that is stopped before it has a merge.
    pub fn objection(source: &Source) -> Option<Finding> {
        match source {
            Source::Submission(id) if is_named(&id.task, "conflict") => {
                Some(Finding::returned("it conflicts", Vec::new()))
            }
            Source::Submission(id) if is_named(&id.task, "protected") => {
                Some(Finding::referred_to_chief("it is protected"))
            }
            _ => None,
        }
    }

    /// Puts a submission on `base`, or replays the stack on it.
    pub fn merge(&mut self, source: &Source, base: &Commit) -> Commit {
        let mut content = self.content(base).clone();
        match source {
            Source::Submission(id) => {
                assert!(!content.tasks.contains(&id.task), "{} is merged twice", id.task);
                content.tasks.push(id.task.clone());
            }
            Source::Replay { .. } => {
                assert!(content.tasks.is_empty(), "a replay is built on the owner's branch alone");
                content.tasks = self.head.as_ref().map(|head| self.content(head).tasks.clone()).unwrap_or_default();
            }
        }
        self.add_commit(content)
    }

    /// Runs the check on a merge. A bad task anywhere in the merge makes it fail.
    pub fn check(&self, merge: &Commit) -> Finding {
        let content = self.content(merge);
        let has_bad_task = content.tasks.iter().any(|task| is_named(task, "bad"));
        if content.is_version_bad {
            Finding::BrokenBase(BrokenBase {
                evidence: "it fails".to_owned(),
                check_of: None,
                submission_failure: None,
            })
        } else if has_bad_task {
            Finding::rejected("it fails")
        } else {
            Finding::Passed { evidence: "it passes".to_owned() }
        }
    }

    /// Records a finding as the bus would. `head` is what the judge believes the head to be.
    pub fn record(
        &mut self,
        source: &Source,
        finding: &Finding,
        base: &Commit,
        merge: Option<&Commit>,
        head: Option<&Commit>,
    ) -> ReportOutcome {
        let is_withdrawn = matches!(source, Source::Submission(id) if self.load(&id.task).is_none());
        let is_on_old_head = matches!(finding, Finding::Passed { .. }) && head != self.head.as_ref();
        if is_withdrawn || is_on_old_head {
            return ReportOutcome::Outdated;
        }

        let new_state = match finding {
            Finding::Passed { .. } => State::Merged,
            Finding::Rejected { .. } => State::Rejected,
            Finding::Returned { .. } | Finding::Escalated(_) => State::Returned,
            Finding::Referred { for_chief: true, .. } => State::Waiting(WaitsFor::Chief),
            Finding::Referred { for_chief: false, .. } => State::Waiting(WaitsFor::Review),
            Finding::BrokenBase(_) => {
                self.is_red = true;
                return ReportOutcome::Held { is_red: true };
            }
            Finding::WaitsForChief => return ReportOutcome::Held { is_red: false },
            Finding::Outdated => return ReportOutcome::Outdated,
        };
        if let Source::Submission(id) = source {
            self.submission(id.task.as_str()).state = new_state;
        }
        if new_state != State::Merged {
            return ReportOutcome::NotMerged;
        }

        let merge = merge.expect("only a candidate with a merge passes");
        self.head = Some(merge.clone());
        if matches!(source, Source::Replay { .. }) {
            self.base = base.clone();
            self.is_red = false;
            self.is_triage_in_review = false;
        }
        ReportOutcome::Merged(merge.clone())
    }

    /// Asserts that the head has exactly the merged tasks, and that only bad tasks have been rejected.
    pub fn assert_consistent(&self) {
        let head = self.head.as_ref().map(|head| self.content(head).clone()).unwrap_or_default();
        assert!(!head.is_version_bad, "the head has a bad commit of the owner's");
        let in_head = BTreeSet::from_iter(head.tasks);
        for Submission { id, state } in &self.submissions {
            let task = &id.task;
            assert_eq!(in_head.contains(task), *state == State::Merged, "{task} is {state:?}");
            let wrong_state = if is_named(task, "bad") { State::Merged } else { State::Rejected };
            assert_ne!(*state, wrong_state, "{task}");
        }
    }
}
