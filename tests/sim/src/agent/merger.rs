//! The judge that runs the real merge queue against the real `delegation` service, with a model of git.
//!
//! It also plays the owner, who commits at any time. Now and then it dies, and forgets all but the owner's branch.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use crewbus_protocol::{
    ServiceName::Delegation,
    delegation::{Board, StackEntry, StackPage},
    task::{Commit, Task},
};
use crewbus_queue::{
    Action, BoardView, BranchView, CandidateEvent, CandidateId, Event, Finding, LoadedSubmission, MergeQueue,
    ReportOutcome, Source,
};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::{
    call::{Call, Plan},
    model_commit::Content,
    scenario::{BRANCH, Millis, Phase, REPOSITORY, one_in},
};

const PARALLEL_CHECKS: usize = 3;

#[derive(Default)]
pub struct Merger {
    /// The owner's branch.
    tip: Content,
    process: Process,
}

/// All that is lost when the judge dies.
#[derive(Default)]
struct Process {
    queue: MergeQueue,
    now: Duration,
    actions: VecDeque<Action>,
    candidates: BTreeMap<CandidateId, Candidate>,
    /// A request that follows from the last reply.
    next_plan: Option<Plan>,
    /// The candidate that the last request was made for. Without one, the stack is read in order to ship.
    subject: Option<CandidateId>,
    /// Whether the submission that was loaded last has a commit.
    is_loaded_a_commit: bool,
}

struct Candidate {
    source: Source,
    base: Content,
    commit: Option<Commit>,
    is_running: bool,
    /// The body of a replay's report.
    report: Value,
}

fn stack_id() -> Value {
    json!({ "repository": REPOSITORY, "base": BRANCH })
}

fn read_stack() -> Plan {
    Plan::new(Delegation, "stack", json!({ "stack": stack_id() }))
}

impl Merger {
    /// Whether it is in the middle of something, and so should not pause.
    pub fn is_busy(&self) -> bool {
        let process = &self.process;
        process.next_plan.is_some() || !process.actions.is_empty() || process.queue.is_busy()
    }

    pub fn plan(&mut self, rng: &mut Rng, phase: Phase, time: Millis) -> Plan {
        if phase == Phase::Faults && one_in(rng, 40) {
            self.process = Process::default();
        }
        if phase == Phase::Faults && one_in(rng, 12) {
            self.tip.version += 1;
        }
        self.process.now = Duration::from_millis(time);

        loop {
            if let Some(plan) = self.process.next_plan.take() {
                return plan;
            }
            if let Some(action) = self.process.actions.pop_front() {
                self.process.next_plan = self.perform(action);
                continue;
            }
            let running = self.process.candidates.iter().filter(|(_, candidate)| candidate.is_running);
            match rng.choice(running.map(|(id, _)| *id).collect::<Vec<_>>()) {
                Some(id) if !one_in(rng, 4) => self.process.next_plan = self.advance(id, rng, phase),
                _ => return Plan::new(Delegation, "board", json!({ "repository": REPOSITORY })),
            }
        }
    }

    fn send(&mut self, event: Event) {
        let actions = self.process.queue.handle(event, self.process.now);
        self.process.actions.extend(actions);
    }

    fn perform(&mut self, action: Action) -> Option<Plan> {
        match action {
            Action::ReadBranch => {
                self.send(Event::BranchRead(BranchView { tip: self.tip.commit(), parallel_checks: PARALLEL_CHECKS }));
            }
            Action::LoadSubmission(id) => return Some(Plan::new(Delegation, "show", json!({ "id": id }))),
            Action::Report { id, finding, head } => return self.report(id, &finding, head),
            Action::Start { id, source, base, .. } => {
                let has_nothing_to_merge = matches!(source, Source::Submission(_)) && !self.process.is_loaded_a_commit;
                let base = Content::of(base.as_str());
                let candidate = Candidate { source, base, commit: None, is_running: true, report: Value::Null };
                self.process.candidates.insert(id, candidate);
                if has_nothing_to_merge {
                    self.finish(id, Finding::referred("it has no commit"));
                }
            }
            Action::Discard(id) => {
                self.process.candidates.remove(&id);
            }
            _ => {}
        }
        None
    }

    /// Takes a candidate one step further: it makes its commit, or its check ends.
    fn advance(&mut self, id: CandidateId, rng: &mut Rng, phase: Phase) -> Option<Plan> {
        let candidate = self.process.candidates.get_mut(&id).unwrap();
        match (&candidate.source, &candidate.commit) {
            (Source::Replay { .. }, None) => {
                self.process.subject = Some(id);
                return Some(read_stack());
            }
            (Source::Submission(submission), None) => {
                let commit = candidate.base.clone().with_task(submission.task.as_str()).commit();
                candidate.commit = Some(commit.clone());
                self.send(Event::Candidate(id, CandidateEvent::MergeBuilt(commit)));
            }
            (Source::Submission(_), Some(_)) if phase == Phase::Faults && one_in(rng, 5) => {
                self.finish(id, Finding::rejected("it fails"));
            }
            (_, Some(_)) => self.finish(id, Finding::Passed { evidence: "it passes".to_owned() }),
        }
        None
    }

    fn finish(&mut self, id: CandidateId, finding: Finding) {
        self.process.candidates.get_mut(&id).unwrap().is_running = false;
        self.send(Event::Candidate(id, CandidateEvent::Checked(finding)));
    }

    fn report(&mut self, id: CandidateId, finding: &Finding, head: Option<Commit>) -> Option<Plan> {
        self.process.subject = Some(id);
        let candidate = &self.process.candidates[&id];
        let outcome = match (&candidate.source, finding) {
            (_, Finding::Outdated) => ReportOutcome::Outdated,
            (_, Finding::Referred { .. }) => ReportOutcome::NotMerged,
            (Source::Replay { .. }, _) => return Some(Plan::new(Delegation, "replayed", candidate.report.clone())),
            (Source::Submission(submission), _) => {
                let passed = matches!(finding, Finding::Passed { .. });
                let merge =
                    json!({ "repository": REPOSITORY, "branch": BRANCH, "base": head, "commit": candidate.commit });
                let verdict = json!({
                    "id": submission.task,
                    "fence": submission.fence,
                    "passed": passed,
                    "evidence": "checked",
                    "merge": passed.then_some(merge),
                });
                return Some(Plan::new(Delegation, "verify", verdict));
            }
        };
        self.send(Event::Reported(outcome));
        None
    }

    pub fn handle_reply(&mut self, call: &Call, reply: &Value, rng: &mut Rng, phase: Phase) {
        let is_ok = reply["ok"] == true;
        match call.verb {
            "verify" | "replayed" => {
                let commit = self.process.candidates[&self.process.subject.unwrap()].commit.clone();
                self.send(Event::Reported(match commit {
                    _ if !is_ok => ReportOutcome::Outdated,
                    Some(commit) if call.body["passed"] != false => ReportOutcome::Merged(commit),
                    _ => ReportOutcome::NotMerged,
                }));
            }
            // The judge has no token yet.
            _ if !is_ok && matches!(call.verb, "board" | "show" | "stack") => self.process = Process::default(),
            "board" => self.on_board(&serde_json::from_value(reply.clone()).unwrap()),
            "show" => {
                let task: Task = serde_json::from_value(reply["task"].clone()).unwrap();
                self.process.is_loaded_a_commit = task.submission.as_ref().is_some_and(|work| work.commit.is_some());
                self.send(Event::SubmissionLoaded(LoadedSubmission::of(&task)));
            }
            "stack" => {
                let page = serde_json::from_value(reply.clone()).unwrap();
                self.process.next_plan = match self.process.subject {
                    Some(id) => self.replay(id, &page, rng, phase),
                    None => self.ship(&page),
                };
            }
            _ => {}
        }
    }

    fn on_board(&mut self, board: &Board) {
        let Some(stack) = board.stacks.first() else {
            let request = json!({ "stack": stack_id(), "is_primary": true });
            self.process.next_plan = Some(Plan::new(Delegation, "open_stack", request));
            return;
        };
        let is_checked = stack.approved_offer().is_some_and(|offer| offer.is_checked) && !stack.is_stale;
        if is_checked && stack.base_commit == Some(self.tip.commit()) {
            self.process.subject = None;
            self.process.next_plan = Some(read_stack());
        } else {
            self.send(Event::Board(BoardView::of_stack(board, stack, false)));
        }
    }

    /// Moves the owner's branch. If the judge dies before it has said so, the next replay finds the tasks there.
    fn ship(&mut self, StackPage { stack, tasks, .. }: &StackPage) -> Option<Plan> {
        let offer = stack.approved_offer().filter(|offer| offer.is_checked && !stack.is_stale)?;
        let top = tasks.iter().rposition(|task| task.is_offered)?;
        if stack.base_commit != Some(self.tip.commit()) {
            return None;
        }
        self.tip = Content::of(tasks[top].commit.as_str());
        let landed: Vec<_> = tasks[..=top].iter().map(|task| json!({ "id": task.id, "commit": task.commit })).collect();
        Some(Plan::new(Delegation, "shipped", json!({ "stack": stack_id(), "offer": offer.number, "landed": landed })))
    }

    /// Builds a replay. During the faults, a task now and then no longer applies.
    fn replay(&mut self, id: CandidateId, page: &StackPage, rng: &mut Rng, phase: Phase) -> Option<Plan> {
        let StackPage { stack, tasks, .. } = page;
        let candidate = self.process.candidates.get_mut(&id).unwrap();
        let base_commit = candidate.base.commit();
        let has_landed = |task: &&StackEntry| candidate.base.tasks.contains(&task.id.to_string());
        let landed: Vec<_> =
            tasks.iter().filter(has_landed).map(|task| json!({ "id": task.id, "commit": base_commit })).collect();
        if !landed.is_empty() {
            let report = json!({ "stack": stack_id(), "revision": stack.revision, "landed": landed, "doubtful": [], "lost": [] });
            return Some(Plan::new(Delegation, "landed", report));
        }

        // The approved part goes beneath the tasks that it leaves out.
        let approved_offer = stack.approved_offer();
        let mut tasks = Vec::from_iter(tasks);
        if approved_offer.is_some() {
            tasks.sort_by_key(|task| !task.is_offered);
        }

        let mut head = candidate.base.clone();
        let is_leaving = |task: &&StackEntry| task.is_taken_out || task.awaits_rework;
        let mut gone: Vec<_> = page.tasks.iter().filter(is_leaving).map(|task| &task.id).collect();
        let mut kept = Vec::new();
        let mut returned = Vec::new();
        for task in tasks {
            let needs_one_that_is_gone = task.after.iter().any(|id| gone.contains(&id));
            let fails = task.awaits_rework || needs_one_that_is_gone || (phase == Phase::Faults && one_in(rng, 6));
            if task.is_taken_out {
                continue;
            }
            if fails {
                gone.push(&task.id);
                returned.push(json!({ "id": task.id, "reason": "it no longer applies" }));
            } else {
                head = head.with_task(task.id.as_str());
                kept.push(json!({ "id": task.id, "commit": head.commit(), "is_changed": false, "is_checked": true }));
            }
        }
        candidate.commit = Some(head.commit());
        candidate.report = json!({
            "stack": stack_id(),
            "revision": stack.revision,
            "old_head": stack.head,
            "base_commit": base_commit,
            "tasks": kept,
            "returned": returned,
            "evidence": "checked",
            "reordered": approved_offer.map(|offer| json!({ "offer": offer.number, "staying": [] })),
        });
        self.send(Event::Candidate(id, CandidateEvent::MergeBuilt(head.commit())));
        None
    }
}
