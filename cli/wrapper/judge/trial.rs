//! Tries one submission, or the user's new commits: merges them in a clean checkout, and runs the check.

use std::{
    cell::{Cell, OnceCell},
    collections::BTreeSet,
    rc::Rc,
};

use anyhow::Result;
use crewbus_protocol::{
    Name, Resource, TaskId,
    delegation::Show,
    escalation::EscalationToChiefAgentic,
    lease, limits, shorten,
    task::{ChoreCause, Commit, Submission, Task},
};
use tokio::sync::watch;

use super::{court::Court, runs::Job};
use crate::{
    output::{joined, line},
    project::{
        config::Config,
        protection::protected,
        settings::file_resource,
        worktree::{Conflict, Worktree},
    },
    wrapper::{capture::Outlet, persist},
};

pub enum Matter {
    Submission(Box<Task>),
    /// The user's branch. With a red base's `triage` task, it has to pass that task's check.
    Base {
        triage: Option<Box<Task>>,
    },
}

pub enum Finding {
    Passed {
        evidence: String,
    },
    Rejected(String),
    /// Others' work has overtaken it, in these files.
    Returned {
        reason: String,
        files: Vec<Resource>,
    },
    /// A judge cannot pass it alone.
    Referred {
        reason: String,
        for_chief: bool,
    },
    /// The criteria are at fault, and not the work.
    Escalated(Box<EscalationToChiefAgentic>),
    /// The base is at fault. `own` is how the submission failed, which counts if the Chief has waived that.
    Triage {
        cause: ChoreCause,
        evidence: String,
        check_of: Option<TaskId>,
        own: Option<String>,
    },
}

fn referred(reason: impl Into<String>) -> Finding {
    Finding::Referred { reason: reason.into(), for_chief: false }
}

pub struct Trial<'a> {
    pub court: &'a Court,
    pub matter: Matter,
    /// What it is merged into, and the tip of the user's branch, whose settings apply.
    pub base: Commit,
    pub tip: Commit,
    pub config: Rc<Config>,
    pub slot: Rc<Worktree>,
    pub copies: Vec<String>,
    pub outlet: Outlet,
    /// The commit that is being checked, and that later trials are stacked on.
    pub merge: OnceCell<Commit>,
    /// All that it was stacked on has been merged.
    pub is_first: watch::Sender<bool>,
    /// It has failed twice, and wants no other check beside it.
    pub is_alone: Cell<bool>,
    /// Nothing has run in the checkout since the merge.
    pub is_fresh: Cell<bool>,
    ahead: BTreeSet<TaskId>,
}

impl<'a> Trial<'a> {
    pub fn new(
        court: &'a Court,
        matter: Matter,
        [base, tip]: [Commit; 2],
        config: Rc<Config>,
        ahead: BTreeSet<TaskId>,
    ) -> Result<Self> {
        let (project, slot) = (&court.bench.project, court.free_slot()?);
        let log = match &matter {
            Matter::Submission(task) => task.fence.map(|fence| project.logs(&task.id).join(fence.to_string())),
            Matter::Base { .. } => None,
        };
        let copies = project.to_copy(&config)?;
        let outlet =
            Outlet { secrets: court.secrets.clone().with_files(project.own_tree(), &copies), echo: false, log };
        let (merge, is_first, is_alone) = Default::default();
        Ok(Self {
            court,
            matter,
            base,
            tip,
            config,
            slot,
            copies,
            outlet,
            merge,
            is_first,
            is_alone,
            is_fresh: true.into(),
            ahead,
        })
    }

    pub fn task(&self) -> Option<&Task> {
        match &self.matter {
            Matter::Submission(task) => Some(task),
            Matter::Base { .. } => None,
        }
    }

    pub async fn until_first(&self) {
        _ = self.is_first.subscribe().wait_for(|is_first| *is_first).await;
    }

    pub fn check(&self) -> Result<Option<&String>> {
        match &self.matter {
            Matter::Submission(task) | Matter::Base { triage: Some(task) } => Ok(self.config.check_of(task).ok()),
            Matter::Base { triage: None } => self.default_check(),
        }
    }

    pub async fn hold(&self) -> Result<Finding> {
        let objection = match self.task() {
            Some(task) => self.admit(task, task.submission.as_ref().expect("only a submission is tried")).await?,
            None => self.merge_in(&self.tip, "Merge the base branch")?.map(|Conflict { paths, said }| {
                let evidence = format!(
                    "The base branch conflicts with the crew's work in: {}\n{}",
                    joined(paths),
                    shorten(&said, 4_000)
                );
                Finding::Triage {
                    cause: ChoreCause::BaseConflict,
                    evidence: shorten(&evidence, 8_000),
                    check_of: None,
                    own: None,
                }
            }),
        };
        if let Some(finding) = objection {
            return Ok(finding);
        }
        let merge = match self.rebuild().await? {
            Ok(merge) => self.merge.get_or_init(|| merge),
            Err(finding) => return Ok(finding),
        };
        self.court.stirred.notify_one();
        let approver = self.task().and_then(|task| task.submission.as_ref()?.approved_by.as_ref());
        let evidence = match self.check()? {
            Some(check) => match self.prove(merge, Job::Check(check)).await? {
                Ok(evidence) => evidence,
                Err(finding) => return Ok(finding),
            },
            None => {
                let approved = approver.map(|name| format!("approved by {name}; ")).unwrap_or_default();
                format!("{approved}it has no check, and merges cleanly")
            }
        };
        match self.court.reviewer.as_ref().zip(self.task()).filter(|_| approver.is_none()) {
            Some((reviewer, task)) => reviewer.review(self, task, merge, evidence).await,
            None => Ok(Finding::Passed { evidence }),
        }
    }

    fn merge_in(&self, commit: &Commit, message: &str) -> Result<Option<Conflict>> {
        self.slot.reset(&self.base, false)?;
        Ok(self.slot.merge(commit, message, &self.config)?.err())
    }

    /// Merges a submission, and gives whatever keeps it from being checked.
    async fn admit(
        &self,
        task: &Task,
        Submission { commit, approved_by, for_chief, .. }: &Submission,
    ) -> Result<Option<Finding>> {
        let (git, check) = (&self.slot.git, self.config.check_of(task));
        let Some(commit) = commit else { return Ok(Some(referred("it has no commit for a judge to check"))) };
        let is_reviewed = self.court.reviewer.as_ref().is_some_and(|reviewer| reviewer.opinion.is_some());
        if let (Err(why), None, false) = (&check, approved_by, is_reviewed) {
            return Ok(Some(referred(why)));
        }
        if let Some(Conflict { paths, said }) =
            self.merge_in(commit, &format!("Merge {0}: {1}\n\nTask: {0}", task.id, line(&task.title)))?
        {
            let said = shorten(&said, 4_000);
            return Ok(Some(match git.commit(commit.as_str())? {
                None => referred(format!("its commit {} is not in the judge's repository", commit.short())),
                Some(_) if paths.is_empty() => Finding::Rejected(format!("git cannot merge it\n{said}")),
                Some(_) => Finding::Returned {
                    reason: format!("it conflicts with work that was merged meanwhile\n{said}"),
                    files: self.resources(if task.is_repair() { &[] } else { &paths[..paths.len().min(20)] }),
                },
            }));
        }
        let merge = git.head()?;
        let mut changed = git.changed(&self.base, &merge)?;
        if let Some(chore) = task.chore.as_ref().filter(|_| task.is_repair()) {
            // What came with the user's commit is not the author's doing.
            let own = BTreeSet::from_iter(git.changed(&chore.commit, &merge)?);
            changed.retain(|path| own.contains(path));
            if let Some(problem) = self.unfinished_merge(&chore.commit, &merge, &changed)? {
                return Ok(Some(Finding::Rejected(problem)));
            }
        } else if changed.is_empty() && approved_by.is_none() {
            return Ok(Some(referred("it changes nothing")));
        }
        let is_allowed = [&task.holder, approved_by].into_iter().flatten().any(Name::is_chief)
            || (*for_chief && approved_by.is_some());
        if !is_allowed && let Some(what) = protected(git, &self.config, check.ok(), &changed, [&self.base, &merge])? {
            return Ok(Some(Finding::Referred { reason: format!("it changes {what}"), for_chief: true }));
        }
        // Held submissions keep their files, so a repair that respected leases could wait for ever.
        changed.retain(|path| !task.is_repair() && !self.config.is_generated(path));
        self.trespass(task, &self.resources(&changed)).await
    }

    fn resources(&self, paths: &[String]) -> Vec<Resource> {
        paths.iter().filter_map(|path| file_resource(&self.court.bench.repository, path)).collect()
    }

    fn unfinished_merge(&self, wanted: &Commit, merge: &Commit, changed: &[String]) -> Result<Option<String>> {
        if !self.slot.git.is_ancestor(wanted, merge)? {
            return Ok(Some(format!("it does not build on {}; merge that commit", wanted.short())));
        }
        // It fails when it finds none.
        let marked = self.slot.git.list(&["grep", "-lIE", "-e", "^(<{7}|>{7}) "], &[]).unwrap_or_default();
        Ok(marked.iter().find(|path| changed.contains(path)).map(|path| format!("{path} still has conflict markers")))
    }

    /// A command can write any file in its worktree, so the diff is compared with what others hold.
    async fn trespass(&self, task: &Task, files: &[Resource]) -> Result<Option<Finding>> {
        for resources in files.chunks(limits::RESOURCES / 2) {
            let page = |cursor| lease::List { resources: resources.to_vec(), holder: None, cursor };
            for lease in persist(async || self.court.client.all(page).await).await? {
                let Some(file) = resources
                    .iter()
                    .find(|file| lease.resources.iter().any(|held| held.covers(file) || file.covers(held)))
                else {
                    continue;
                };
                let reason = format!("it changes {file}, which is leased to {}", lease.holder);
                match lease.task_id {
                    None if Some(&lease.holder) == task.holder.as_ref() => {}
                    None => return Ok(Some(Finding::Rejected(format!("{reason}; leave that file as it is")))),
                    Some(other) if other == task.id || self.ahead.contains(&other) => {}
                    // A task's lease ends a moment after its attempt does.
                    Some(other) if self.court.call(&Show { id: other.clone() }).await?.task.holder.is_none() => {}
                    Some(other) => {
                        let reason = format!("{reason} for {other}; it is tried again once that file is free");
                        return Ok(Some(Finding::Returned { reason, files: vec![file.clone()] }));
                    }
                }
            }
        }
        Ok(None)
    }

    /// Rebuilds the generated files on top of the merge that is checked out, and gives the result.
    async fn rebuild(&self) -> Result<Result<Commit, Finding>> {
        let (git, merge) = (&self.slot.git, self.slot.git.head()?);
        if self.config.generated.is_empty() {
            return Ok(Ok(merge));
        }
        if let Err(finding) = self.prove(&merge, Job::Rebuild).await? {
            return Ok(Err(finding));
        }
        let touched = git.list(&["ls-files", "--modified", "--others", "--exclude-standard"], &[])?;
        let rebuilt: Vec<_> =
            touched.iter().filter(|path| self.config.is_generated(path)).map(String::as_str).collect();
        for paths in rebuilt.chunks(500) {
            git.run(&[&["update-index", "--add", "--remove", "--"], paths].concat())?;
        }
        match (rebuilt.is_empty(), merge == self.base) {
            (true, _) => {}
            (false, true) => {
                _ = git.run(&["commit", "--quiet", "--allow-empty", "-m", "Rebuild the generated files"])?
            }
            (false, false) => _ = git.run(&["commit", "--quiet", "--allow-empty", "--amend", "--no-edit"])?,
        }
        git.head().map(Ok)
    }
}
