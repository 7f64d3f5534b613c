//! A model of the driver and its candidates. It asserts the queue's invariants as it carries out each action.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use crewbus_protocol::task::Commit;

use super::ledger::Ledger;
use crate::{Action, BranchView, CandidateEvent, CandidateId, Event, Finding, MergeQueue, ReportOutcome, Source};

pub const PARALLEL_CHECKS: usize = 4;
/// What stories call a replay.
const REPLAY_NAME: &str = "replay";

pub struct Candidate {
    source: Source,
    base: Commit,
    pub merge: Option<Commit>,
    /// The check's own finding. It stays `None` after an error.
    finding: Option<Finding>,
    pub is_running: bool,
    pub is_at_front: bool,
    /// Whether the transcript already tells how it has ended.
    has_known_end: bool,
}

impl Candidate {
    pub fn name(&self) -> &str {
        match &self.source {
            Source::Submission(id) => id.task.as_str(),
            Source::Replay { .. } => REPLAY_NAME,
        }
    }
}

/// A failure that is about to happen in the driver.
#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    /// An action fails, after this many others that could have failed.
    ActionFails {
        after: u32,
    },
    ReportFails,
    /// The bus records the next report, but the reply is lost.
    ReplyIsLost,
}

pub struct World {
    pub ledger: Ledger,
    pub candidates: BTreeMap<CandidateId, Candidate>,
    pub now: Duration,
    pub fault: Option<Fault>,
    /// What has happened, in the words that the stories use.
    pub transcript: Vec<String>,
    queue: MergeQueue,
}

impl World {
    pub fn new() -> Self {
        Self {
            ledger: Ledger::new(),
            candidates: BTreeMap::new(),
            now: Duration::ZERO,
            fault: None,
            transcript: Vec::new(),
            queue: MergeQueue::default(),
        }
    }

    pub fn send_board(&mut self) {
        self.process(Event::Board(self.ledger.board()));
    }

    /// Takes a candidate's check one step further: it makes the merge, or it comes to its finding.
    pub fn advance(&mut self, id: CandidateId) {
        let candidate = self.candidates.get_mut(&id).unwrap();
        let finding = match &candidate.merge {
            Some(merge) => Some(self.ledger.check(merge)),
            None => Ledger::objection(&candidate.source),
        };
        let event = if let Some(finding) = finding {
            candidate.is_running = false;
            candidate.finding = Some(finding.clone());
            CandidateEvent::Checked(finding)
        } else {
            let merge = self.ledger.merge(&candidate.source, &candidate.base);
            candidate.merge = Some(merge.clone());
            CandidateEvent::MergeBuilt(merge)
        };
        self.process(Event::Candidate(id, event));
    }

    pub fn fail_with_error(&mut self, id: CandidateId) {
        self.candidates.get_mut(&id).unwrap().is_running = false;
        self.process(Event::Candidate(id, CandidateEvent::Errored("the disk is full".to_owned())));
    }

    /// Does what the real driver does with an event.
    pub fn process(&mut self, event: Event) {
        let mut actions = VecDeque::from(self.queue.handle(event, self.now));
        while let Some(action) = actions.pop_front() {
            if self.fails_now(&action) {
                self.transcript.push("start over".to_owned());
                self.candidates.clear();
                actions = self.queue.handle(Event::ActionFailed, self.now).into();
            } else if let Some(answer) = self.perform(action) {
                assert!(actions.is_empty(), "an action with an answer comes last");
                actions = self.queue.handle(answer, self.now).into();
            }
        }

        self.ledger.assert_consistent();
        assert!(self.candidates.len() <= PARALLEL_CHECKS);
        assert_eq!(self.queue.is_busy(), !self.candidates.is_empty(), "every candidate is discarded in the end");
        for (position, candidate) in self.candidates.values().enumerate() {
            assert_eq!(candidate.is_at_front, position == 0, "the front candidate, and no other, knows that it is");
        }
    }

    fn fails_now(&mut self, action: &Action) -> bool {
        let can_fail = matches!(
            action,
            Action::ReadBranch
                | Action::LoadSubmission { .. }
                | Action::Start { .. }
                | Action::Refer { .. }
                | Action::DeleteRefs { .. }
        );
        match &mut self.fault {
            Some(Fault::ActionFails { after: 0 }) if can_fail => {
                self.fault = None;
                true
            }
            Some(Fault::ActionFails { after }) if can_fail => {
                *after -= 1;
                false
            }
            _ => false,
        }
    }

    fn perform(&mut self, action: Action) -> Option<Event> {
        match action {
            Action::ReadBranch => {
                let tip = self.ledger.tip.clone();
                return Some(Event::BranchRead(BranchView { tip, parallel_checks: PARALLEL_CHECKS }));
            }
            Action::LoadSubmission(task) => return Some(Event::SubmissionLoaded(self.ledger.load(&task))),
            Action::Report { id, finding, head } => return Some(self.report(id, &finding, head.as_ref())),

            Action::Start { id, source, base, .. } => self.start(id, source, base),
            Action::MoveToFront(id) => self.candidates.get_mut(&id).unwrap().is_at_front = true,
            Action::Discard(id) => {
                if let Some(candidate) = self.candidates.remove(&id)
                    && !candidate.has_known_end
                {
                    self.transcript.push(format!("discard {}", candidate.name()));
                }
            }
            Action::ShowError { id, .. } => {
                let candidate = self.candidates.get_mut(&id).unwrap();
                candidate.has_known_end = true;
                self.transcript.push(format!("error in {}", candidate.name()));
            }
            Action::Refer { id, reason } => {
                let candidate = &self.candidates[&id];
                self.ledger.record(&candidate.source, &Finding::referred(reason), &candidate.base, None, None);
                self.transcript.push(format!("refer {}", candidate.name()));
            }
            Action::DeleteRefs(id) => assert_eq!(self.candidates[&id].merge, self.ledger.head),
            Action::MirrorHead(head) => assert_eq!(self.ledger.head, Some(head), "the branch follows the ledger"),
            Action::Pause(duration) => self.now += duration,
            Action::RecordProgress | Action::RefreshBoard | Action::ReportReplayError(_) => {}
        }
        None
    }

    fn start(&mut self, id: CandidateId, source: Source, base: Commit) {
        let is_replay = matches!(source, Source::Replay { .. });
        assert!(
            !is_replay || self.candidates.values().all(|other| other.has_known_end),
            "a replay throws no check away"
        );
        let candidate = Candidate {
            source,
            base,
            merge: None,
            finding: None,
            is_running: true,
            is_at_front: false,
            has_known_end: false,
        };
        self.transcript.push(format!("start {} on {}", candidate.name(), self.ledger.describe(&candidate.base)));
        self.candidates.insert(id, candidate);
    }

    fn report(&mut self, id: CandidateId, finding: &Finding, head: Option<&Commit>) -> Event {
        let (front_id, candidate) = self.candidates.iter_mut().next().unwrap();
        assert_eq!(id, *front_id, "verdicts come only from the front");
        assert_eq!(candidate.finding.as_ref(), Some(finding), "a verdict is a check's finding, and never an error");
        // A candidate that was stopped before its merge was made has not been checked on anything.
        if candidate.merge.is_some() && matches!(candidate.source, Source::Submission(_)) {
            assert_eq!(Some(&candidate.base), head, "a check counts only on the head that it ran on");
        }

        let error = Event::Candidate(id, CandidateEvent::Errored("the bus failed".to_owned()));
        if self.fault.take_if(|fault| *fault == Fault::ReportFails).is_some() {
            return error;
        }
        let outcome = self.ledger.record(&candidate.source, finding, &candidate.base, candidate.merge.as_ref(), head);
        let verb = match (&outcome, finding) {
            (ReportOutcome::Merged(_), _) => "merge",
            (ReportOutcome::Held { .. }, _) => "blame the base for",
            (ReportOutcome::Outdated, _) => "too late for",
            (ReportOutcome::NotMerged, Finding::Rejected { .. }) => "reject",
            (ReportOutcome::NotMerged, Finding::Returned { .. }) => "return",
            (ReportOutcome::NotMerged, _) => "refer",
        };
        candidate.has_known_end = true;
        self.transcript.push(format!("{verb} {}", candidate.name()));

        if self.fault.take_if(|fault| *fault == Fault::ReplyIsLost).is_some() {
            return error;
        }
        Event::Reported(outcome)
    }
}
