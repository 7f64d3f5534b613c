//! Looks for tasks among the commits that a branch has gained.
//!
//! A task has landed if the branch has its commit, or a commit with its change trailer, or its content. Where the branch
//! has only something like a task that was handed to the `ship` command, only the Chief can tell.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use crewbus_protocol::{TaskId, task::Commit};

use super::{
    lines::LineChanges,
    message::{CHANGE_TRAILER, change_ids},
    rebuild::Rebuild,
    task_commit::TaskCommit,
};
use crate::{
    config::Config,
    git::{Applied, Change, FileChange, FileVersion, Git, parse_commit},
};

/// The bounds on the search by content. A task that it misses conflicts in the replay, and so is not shipped twice.
const MAX_TRIAL_MERGES: usize = 300;
const MAX_COMMITS_TRIED: usize = 10;
const MAX_PATHS_TO_FOLLOW: usize = 100;

/// A search through what a branch has gained.
pub(super) struct Search<'a> {
    git: &'a Git,
    config: &'a Config,
    tip: &'a Commit,
    /// The commit after which the branch is searched.
    from: Commit,
    /// The revisions that name the branch's new commits.
    range: Vec<String>,
    /// The files that the branch has changed, each as it is now.
    changed: BTreeMap<String, Option<FileVersion>>,
    trial_merges_left: usize,
}

/// The combined change of some tasks that lie directly on top of each other.
#[derive(Default)]
struct Run<'a> {
    /// Each file as it was before the first of them, and as it is after the last.
    files: BTreeMap<&'a str, FileChange>,
    /// The files that they change, and that the branch has not changed.
    untouched: BTreeSet<&'a str>,
    /// The files that they change, and that the branch does not have exactly so.
    differing: BTreeSet<&'a str>,
}

impl<'a> Run<'a> {
    fn extend(&mut self, task: &'a TaskCommit, search: &Search) {
        for change in task.changes.iter().filter(|change| !search.config.is_generated(&change.path)) {
            let path = change.path.as_str();
            let combined = self.files.entry(path).or_insert_with(|| change.clone());
            combined.new.clone_from(&change.new);
            self.untouched.remove(path);
            self.differing.remove(path);

            if combined.old == combined.new {
                self.files.remove(path);
                continue;
            }
            let on_branch = search.changed.get(path);
            if on_branch.is_none() {
                self.untouched.insert(path);
            }
            if on_branch != Some(&combined.new) {
                self.differing.insert(path);
            }
        }
    }
}

/// A run whose every file the branch has changed too.
struct Candidate {
    /// The index of its last task.
    last: usize,
    is_exact_match: bool,
}

/// What has become of the last task before a run that changes the same files.
enum EarlierChange<'a> {
    None,
    NotLanded,
    LandedIn(&'a Commit),
}

/// What applying a change to a commit does, apart from generated files.
#[derive(PartialEq)]
enum Trial {
    AltersNothing,
    Alters,
    Conflicts,
}

impl<'a> Search<'a> {
    pub async fn new(git: &'a Git, config: &'a Config, from: &Commit, tip: &'a Commit) -> Result<Self> {
        let changes = git.file_changes(from.as_str(), tip.as_str()).await?;
        Ok(Self {
            git,
            config,
            tip,
            from: from.clone(),
            range: vec![tip.to_string(), format!("^{from}")],
            changed: changes.into_iter().map(|change| (change.path, change.new)).collect(),
            trial_merges_left: MAX_TRIAL_MERGES,
        })
    }

    /// The commit in which each of the tasks that have landed arrived.
    pub async fn locate(&mut self, tasks: &[TaskCommit]) -> Result<BTreeMap<TaskId, Commit>> {
        let mut found = self.locate_by_history(tasks).await?;
        let mut first = 0;
        while first < tasks.len() {
            let task = &tasks[first];
            if !found.contains_key(&task.entry.id)
                && self.touches(task)
                && let Some((last, commit)) = self.locate_by_content(tasks, first, &found).await?
            {
                for landed in &tasks[first..=last] {
                    found.entry(landed.entry.id.clone()).or_insert_with(|| commit.clone());
                }
                first = last;
            }
            first += 1;
        }
        Ok(found)
    }

    fn touches(&self, task: &TaskCommit) -> bool {
        task.paths().any(|path| self.changed.contains_key(path))
    }

    async fn locate_by_history(&self, tasks: &[TaskCommit]) -> Result<BTreeMap<TaskId, Commit>> {
        let grep = format!("--grep={CHANGE_TRAILER}");
        let commits = self.git.log(&["--fixed-strings", &grep], &self.range).await?;
        if commits.is_empty() {
            return Ok(BTreeMap::new());
        }
        let changes = self.git.changes_of_commits(commits.iter().map(|commit| &commit.id)).await?;
        let mut by_change_id = BTreeMap::new();
        for commit in &commits {
            // The log is newest first, so the oldest commit wins.
            by_change_id.extend(change_ids(&commit.message).map(|change_id| (change_id, &commit.id)));
        }

        let mut found = BTreeMap::new();
        for task in tasks {
            let Some(commit) = change_ids(task.message()).last().and_then(|id| by_change_id.get(id)) else { continue };
            // The message of a squash also names the tasks whose files were left out of it.
            let paths: BTreeSet<&str> = task.paths().collect();
            if paths.is_empty() || changes[*commit].iter().any(|change| paths.contains(change.path.as_str())) {
                found.insert(task.entry.id.clone(), (*commit).clone());
            }
        }
        Ok(found)
    }

    /// Finds the longest run that begins at `first` and whose content the branch has, or had before a later edit. One
    /// task of a squash may not be there by itself, since the next has changed the same lines again.
    ///
    /// Returns the index of its last task, and the commit that brought it.
    async fn locate_by_content(
        &mut self,
        tasks: &[TaskCommit],
        first: usize,
        found: &BTreeMap<TaskId, Commit>,
    ) -> Result<Option<(usize, Commit)>> {
        let Some(start) = tasks[first].change() else { return Ok(None) };
        let candidates = self.candidates(tasks, first);
        if candidates.is_empty() {
            return Ok(None);
        }
        let commits = self.commits_that_touch(&tasks[first]).await?;

        let paths: BTreeSet<&str> = tasks[first].paths().collect();
        let earlier_task = tasks[..first].iter().rfind(|task| task.paths().any(|path| paths.contains(path)));
        let earlier = match earlier_task.map(|task| found.get(&task.entry.id)) {
            None => EarlierChange::None,
            Some(None) => EarlierChange::NotLanded,
            Some(Some(commit)) => EarlierChange::LandedIn(commit),
        };

        let mut fallback = None;
        for Candidate { last, is_exact_match } in candidates.into_iter().rev() {
            let change = Change { commit: tasks[last].entry.commit.clone(), since: start.since.clone() };
            let holder = self.first_to_hold(&change, &commits, &earlier).await?;
            let is_in_tip = is_exact_match && !matches!(earlier, EarlierChange::NotLanded);
            let Some(commit) = holder.or_else(|| is_in_tip.then(|| self.tip.clone())) else { continue };
            let Some(last_change) = tasks[last].change().filter(|_| last > first) else {
                return Ok(Some((last, commit)));
            };

            // The last task may undo a part of the others. The run's sum then says nothing about that part.
            if self.try_change(&commit, &last_change).await? == Trial::Alters {
                continue;
            }
            if self.has_lines_of(&commit, &last_change).await? {
                return Ok(Some((last, commit)));
            }
            // The branch may look the same without the last task and what it undoes, so a shorter run is preferred.
            fallback.get_or_insert((last, commit));
        }
        Ok(fallback)
    }

    /// The first of these commits that has the change. A change that undoes an earlier one seems to be in every commit
    /// that has neither, so more is asked of a commit that lacks the earlier one.
    async fn first_to_hold(
        &mut self,
        change: &Change,
        commits: &[Commit],
        earlier: &EarlierChange<'_>,
    ) -> Result<Option<Commit>> {
        for commit in commits {
            if !self.holds(commit, change).await? {
                continue;
            }
            let has_earlier_change = match earlier {
                EarlierChange::None => true,
                EarlierChange::NotLanded => false,
                EarlierChange::LandedIn(landing) => self.git.is_ancestor(landing, commit).await?,
            };
            if has_earlier_change || self.has_lines_of(commit, change).await? {
                return Ok(Some(commit.clone()));
            }
        }
        Ok(None)
    }

    fn candidates(&self, tasks: &[TaskCommit], first: usize) -> Vec<Candidate> {
        let mut candidates = Vec::new();
        let mut run = Run::default();
        for (last, task) in tasks.iter().enumerate().skip(first) {
            let lies_on_previous =
                last == first || task.change().is_some_and(|change| change.since[0] == tasks[last - 1].entry.commit);
            if !lies_on_previous || run.untouched.len() > MAX_PATHS_TO_FOLLOW {
                break;
            }
            run.extend(task, self);
            if !run.files.is_empty() && run.untouched.is_empty() {
                candidates.push(Candidate { last, is_exact_match: run.differing.is_empty() });
            }
        }
        candidates
    }

    /// The first few of the branch's new commits that change the task's files, and then its tip.
    async fn commits_that_touch(&self, task: &TaskCommit) -> Result<Vec<Commit>> {
        if self.trial_merges_left == 0 {
            return Ok(Vec::new());
        }
        let mut args = vec!["--literal-pathspecs", "rev-list", "--first-parent", "--reverse"];
        args.extend(self.range.iter().map(String::as_str));
        args.push("--");
        args.extend(task.paths().take(MAX_PATHS_TO_FOLLOW));
        let listing = self.git.run(&args).await?;

        let ids = listing.lines().take(MAX_COMMITS_TRIED).chain([self.tip.as_str()]);
        let mut commits = ids.map(parse_commit).collect::<Result<Vec<_>>>()?;
        commits.dedup();
        Ok(commits)
    }

    pub async fn is_in_tip(&mut self, task: &TaskCommit) -> Result<bool> {
        match task.change() {
            Some(change) => self.holds(self.tip, &change).await,
            None => Ok(false),
        }
    }

    /// Whether applying the change to `commit` would leave it as it is, apart from generated files.
    async fn holds(&mut self, commit: &Commit, change: &Change) -> Result<bool> {
        if self.trial_merges_left == 0 {
            return Ok(false);
        }
        self.trial_merges_left -= 1;
        match self.try_change(commit, change).await? {
            Trial::Conflicts => self.has_lines_of(commit, change).await,
            trial => Ok(trial == Trial::AltersNothing),
        }
    }

    async fn try_change(&self, commit: &Commit, change: &Change) -> Result<Trial> {
        let Applied::Clean(tree) = self.git.apply(change, commit, |path| self.config.conflict_winner(path)).await?
        else {
            return Ok(Trial::Conflicts);
        };
        let changes = self.git.file_changes(commit.as_str(), &tree).await?;
        let alters_nothing = changes.iter().all(|change| self.config.is_generated(&change.path));
        Ok(if alters_nothing { Trial::AltersNothing } else { Trial::Alters })
    }

    /// Whether the branch has gained every line of the change by `commit`. Git reports a conflict all the same if the
    /// user has also edited the lines next to those.
    async fn has_lines_of(&self, commit: &Commit, change: &Change) -> Result<bool> {
        let start = &change.since[0];
        let mut paths = self.git.changed_paths(start, &change.commit).await?;
        paths.retain(|path| !self.config.is_generated(path));
        if paths.is_empty() || paths.len() > MAX_PATHS_TO_FOLLOW {
            return Ok(false);
        }
        let paths: Vec<&str> = paths.iter().map(String::as_str).collect();
        let own = LineChanges::between(self.git, start.as_str(), &change.commit, &paths).await?;
        let gained = LineChanges::between(self.git, self.from.as_str(), commit, &paths).await?;
        Ok(own.zip(gained).is_some_and(|(own, gained)| own.is_part_of(&gained)))
    }

    /// The handed-over tasks that would conflict with the branch, or would have another patch on it, because it has
    /// changed their files. Only those of one offer are returned, since a later offer may merely be built on them.
    pub async fn doubtful_among(&self, remaining: &[&TaskCommit]) -> Result<Vec<TaskId>> {
        let handed_over: Vec<&TaskCommit> =
            remaining.iter().copied().filter(|task| task.entry.handed_over_at.is_some()).collect();
        if !handed_over.iter().any(|task| self.touches(task)) {
            return Ok(Vec::new());
        }
        let mut rebuild = Rebuild::new(self.git, self.config, self.tip);
        for task in &handed_over {
            rebuild.push(task).await?;
        }
        let replayed = rebuild.describe().await?;
        let intact: BTreeSet<&TaskId> = replayed.iter().filter(|task| !task.is_changed).map(|task| &task.id).collect();

        let mut doubtful =
            handed_over.iter().filter(|task| self.touches(task) && !intact.contains(&task.entry.id)).peekable();
        let first_offer = doubtful.peek().and_then(|task| task.entry.handed_over_at);
        Ok(doubtful.filter(|task| task.entry.handed_over_at == first_offer).map(|task| task.entry.id.clone()).collect())
    }
}
