//! Tells the bus what the trial at the front of the queue has found.

use anyhow::Result;
use crewbus_protocol::{
    Code, Fence, Refusal,
    delegation::{Follow, Refer, Return, Show, Triage, Verify},
    task::{ChoreCause, Commit, Merge, Task},
};

use super::trial::{Finding, Trial};
use crate::project::refs::{self, MERGES};

/// Keeps a merge of the user's branch until the integration branch has it.
const FOLLOWED: &str = "refs/crewbus/followed";

pub enum Ruling {
    /// The new head.
    Merged(Commit),
    LeftOut,
    Triaged,
    /// The task or the head changed during the trial.
    Void,
}

fn headline(text: &str) -> &str {
    text.lines().next().unwrap_or_default()
}

impl Trial<'_> {
    /// `head` is the ledger's.
    pub async fn rule(&self, finding: Finding, head: Option<&Commit>) -> Result<Ruling> {
        let ruling = match (self.task(), finding) {
            (Some(task), finding) => self.rule_on(task, finding, head).await,
            (None, Finding::Triage { cause, evidence, .. }) => {
                self.triage(cause, &self.tip, evidence, None).await.map(|_| Ruling::Triaged)
            }
            (None, Finding::Passed { evidence }) => self.follow(evidence, head).await,
            (None, _) => unreachable!("the user's branch has no author to go back to"),
        };
        let is_overtaken = |refusal: &Refusal| matches!(refusal.code, Code::StaleFence | Code::TaskFinished);
        ruling
            .or_else(|error| if error.downcast_ref().is_some_and(is_overtaken) { Ok(Ruling::Void) } else { Err(error) })
    }

    /// Stores the merge under a ref, so that it outlives this process. The ledger knows the head that it grew from, and
    /// not the user's commits between.
    fn keep(&self, reference: &str, head: Option<&Commit>) -> Result<Merge> {
        let (bench, commit) = (&self.court.bench, self.merge.get().expect("what has passed has a merge").clone());
        bench.project.git.run(&["update-ref", &format!("{reference}-{}", commit.short()), commit.as_str()])?;
        Ok(Merge { repository: bench.repository.clone(), base: head.unwrap_or(&self.base).clone(), commit })
    }

    async fn follow(&self, evidence: String, head: Option<&Commit>) -> Result<Ruling> {
        let merge = self.keep(&format!("{FOLLOWED}/base"), head)?;
        let said = format!("followed your branch to {}; {}", self.tip.short(), headline(&evidence));
        let commit = self.court.call(&Follow { merge, evidence }).await?.commit;
        self.court.say(said);
        Ok(Ruling::Merged(commit))
    }

    /// False if the Chief has chosen to live with it.
    async fn triage(
        &self,
        cause: ChoreCause,
        commit: &Commit,
        evidence: String,
        check_of: Option<crewbus_protocol::TaskId>,
    ) -> Result<bool> {
        let (repository, said) = (self.court.bench.repository.clone(), headline(&evidence).to_owned());
        match self.court.call(&Triage { repository, cause, commit: commit.clone(), evidence, check_of }).await {
            Err(refusal) if refusal.code == Code::AlreadyDecided => Ok(false),
            reply => {
                self.court.say(format!("{} is to mend the base. {said}", reply?.task.id));
                Ok(true)
            }
        }
    }

    async fn rule_on(&self, task: &Task, finding: Finding, head: Option<&Commit>) -> Result<Ruling> {
        let (court, id, fence) = (self.court, task.id.clone(), task.fence.expect("a submission has a fence"));
        let terms = |task: &Task| {
            (task.submission.clone(), task.check.clone(), task.check_command.clone(), task.criteria.clone())
        };
        if terms(&court.call(&Show { id: id.clone() }).await?.task) != terms(task) {
            return Ok(Ruling::Void);
        }
        match finding {
            Finding::Passed { evidence } => {
                let merge = self.keep(&refs::of_attempt(MERGES, &id, fence), head)?;
                return self.verify(task, fence, evidence, Some(merge)).await;
            }
            Finding::Rejected(evidence) => return self.verify(task, fence, evidence, None).await,
            Finding::Triage { cause, evidence, check_of, own } => {
                return match (self.triage(cause, &self.base, evidence, check_of).await?, own) {
                    (false, Some(own)) => self.verify(task, fence, own, None).await,
                    _ => Ok(Ruling::Triaged),
                };
            }
            Finding::Returned { reason, files } => {
                court.say(format!("{id}: returned; {}", headline(&reason)));
                court.call(&Return { id, fence, reason, files }).await?;
                court.tally.borrow_mut().returned += 1;
            }
            Finding::Referred { reason, for_chief } => self.refer(task, fence, reason, for_chief).await?,
            Finding::Escalated(question) => {
                court.say(format!("{id}: its criteria seem to be at fault, so the Chief is asked"));
                court.call(&*question).await?;
                court.tally.borrow_mut().referred += 1;
            }
        }
        Ok(Ruling::LeftOut)
    }

    async fn verify(&self, task: &Task, fence: Fence, evidence: String, merge: Option<Merge>) -> Result<Ruling> {
        let (court, id, said) = (self.court, task.id.clone(), headline(&evidence).to_owned());
        let head = merge.as_ref().map(|merge| merge.commit.clone());
        match (court.call(&Verify { id: id.clone(), fence, passed: merge.is_some(), evidence, merge }).await, head) {
            (Err(refusal), _) if refusal.code == Code::SelfVerification => {
                self.refer(task, fence, refusal.message, false).await?
            }
            (Err(refusal), _) => return Err(refusal.into()),
            (Ok(_), Some(head)) => {
                court.say(format!("{id}: merged as {}; {said}", head.short()));
                court.tally.borrow_mut().passed += 1;
                court.proven.borrow_mut().extend(task.check_command.clone());
                return Ok(Ruling::Merged(head));
            }
            (Ok(_), None) => {
                court.say(format!("{id}: rejected; {said}"));
                court.tally.borrow_mut().rejected += 1;
            }
        }
        Ok(Ruling::LeftOut)
    }

    async fn refer(&self, task: &Task, fence: Fence, reason: String, for_chief: bool) -> Result<()> {
        if task.submission.as_ref().is_some_and(|submission| submission.needs_review.as_ref() != Some(&reason)) {
            self.court.say(format!("{}: left for a person, because {reason}", task.id));
            self.court.call(&Refer { id: task.id.clone(), fence, reason, for_chief }).await?;
            self.court.tally.borrow_mut().referred += 1;
        }
        Ok(())
    }

    pub fn has_tried_the_users_commit(&self) -> Result<bool> {
        Ok(self.task().is_none() || self.court.bench.project.git.is_ancestor(&self.tip, &self.base)?)
    }

    /// Deletes the refs that the integration branch has made needless, once it is at `head`.
    pub fn tidy(&self, head: Option<&Commit>) -> Result<()> {
        let git = &self.court.bench.project.git;
        if git.commit(&format!("refs/heads/{}", crate::project::INTEGRATION))?.as_ref() != head {
            return Ok(());
        }
        match self.task() {
            Some(task) => git.retire(&refs::leaf(&task.id), head),
            None => {
                let kept = git.run(&["for-each-ref", "--format=%(refname)", FOLLOWED])?;
                kept.lines().try_for_each(|name| git.output(&["update-ref", "-d", name]).map(drop))
            }
        }
    }
}
