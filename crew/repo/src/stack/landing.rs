//! Finds the tasks that have reached the base branch by any route, and the shipped ones that it has lost again.
//!
//! A task has landed if the branch has its commit, or a commit with its change trailer, or its content. Where the branch
//! has only something like a task that was handed to the `ship` command, only the Chief can tell.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use crewbus_protocol::{
    TaskId,
    delegation::{self, StackEntry},
    task::Commit,
};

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

/// What the base branch has gained or lost.
#[derive(Default)]
pub struct Landings {
    pub landed: Vec<delegation::TaskCommit>,
    pub doubtful: Vec<TaskId>,
    pub lost: Vec<TaskId>,
}

impl Landings {
    /// Looks for a stack's tasks among what the branch has gained between `old_base` and `tip`.
    pub async fn of_stack(
        git: &Git,
        config: &Config,
        tasks: &[TaskCommit],
        old_base: &Commit,
        tip: &Commit,
    ) -> Result<Self> {
        let mut found = locate_in_earlier_history(git, config, tasks, old_base, tip).await?;
        let mut doubtful = Vec::new();
        if !tasks.is_empty() && old_base != tip {
            let mut search = Search::new(git, config, old_base, tip).await?;
            found.extend(search.locate(tasks).await?);
            let remaining: Vec<&TaskCommit> = tasks.iter().filter(|task| !found.contains_key(&task.entry.id)).collect();
            doubtful = search.doubtful_among(&remaining).await?;
        }

        let landing = |task: &TaskCommit| {
            Some(delegation::TaskCommit { id: task.entry.id.clone(), commit: found.get(&task.entry.id)?.clone() })
        };
        Ok(Self { landed: tasks.iter().filter_map(landing).collect(), doubtful, lost: Vec::new() })
    }

    /// Looks for the tasks that were taken out after they were handed over, in case they have landed all the same.
    pub async fn add_withdrawn(
        &mut self,
        git: &Git,
        config: &Config,
        withdrawn: &[StackEntry],
        old_base: &Commit,
        tip: &Commit,
    ) -> Result<()> {
        if withdrawn.is_empty() || old_base == tip {
            return Ok(());
        }
        let tasks = TaskCommit::read_all(git, withdrawn).await?;
        let found = Search::new(git, config, old_base, tip).await?.locate(&tasks).await?;
        for task in &tasks {
            let Some(commit) = found.get(&task.entry.id) else { continue };
            if !is_other_tasks_commit(git, commit, task).await? {
                self.landed.push(delegation::TaskCommit { id: task.entry.id.clone(), commit: commit.clone() });
            }
        }
        Ok(())
    }

    /// Looks for the shipped tasks whose commits the branch no longer has. Those that it has in another form are added
    /// to `landed`, and the rest to `lost`.
    pub async fn add_rewritten(
        &mut self,
        git: &Git,
        config: &Config,
        shipped: &[StackEntry],
        tip: &Commit,
    ) -> Result<()> {
        let mut revisions: Vec<String> =
            shipped.iter().filter_map(|entry| Some(entry.shipped_in.as_ref()?.to_string())).collect();
        if revisions.is_empty() {
            return Ok(());
        }
        revisions.push(format!("^{tip}"));
        let dropped = git.list_commits(&["--ignore-missing", "--topo-order"], &revisions).await?;
        let Some(old_tip) = dropped.first() else { return Ok(()) };
        let dropped_set = BTreeSet::from_iter(&dropped);
        let is_dropped =
            |entry: &&StackEntry| entry.shipped_in.as_ref().is_some_and(|commit| dropped_set.contains(commit));
        let tasks = TaskCommit::read_all(git, &Vec::from_iter(shipped.iter().filter(is_dropped).cloned())).await?;

        let fork = git.merge_base(old_tip.as_str(), tip.as_str()).await?;
        let mut search = Search::new(git, config, fork.as_ref().unwrap_or(old_tip), tip).await?;
        let found = search.locate(&tasks).await?;
        let rewritten_paths = BTreeSet::from_iter(git.changed_paths(old_tip, tip).await?);
        for task in &tasks {
            let id = task.entry.id.clone();
            let is_untouched = !task.paths().any(|path| rewritten_paths.contains(path));
            match found.get(&id) {
                Some(commit) => self.landed.push(delegation::TaskCommit { id, commit: commit.clone() }),
                None if is_untouched || search.is_in_tip(task).await? => {
                    self.landed.push(delegation::TaskCommit { id, commit: tip.clone() });
                }
                None => self.lost.push(id),
            }
        }
        Ok(())
    }
}

/// Whether the trailers of a commit, and of those that it merges in, name only other tasks. A task that the Chief has
/// added again makes the same change as the one that was taken out.
async fn is_other_tasks_commit(git: &Git, commit: &Commit, task: &TaskCommit) -> Result<bool> {
    let stored = git.read_commits([commit]).await?;
    let mut range = vec![commit.to_string()];
    range.extend(stored[0].parents.first().map(|parent| format!("^{parent}")));
    let brought = git.log(&["--fixed-strings", &format!("--grep={CHANGE_TRAILER}")], &range).await?;
    let named: Vec<&str> = brought.iter().flat_map(|commit| change_ids(&commit.message)).collect();
    let own = change_ids(task.message()).last();
    Ok(!named.is_empty() && own.is_none_or(|own| !named.contains(&own)))
}

/// Looks for the tasks that were not made on `old_base`, such as those that the Chief has restored or moved here. The
/// branch may have gained them before that commit.
async fn locate_in_earlier_history(
    git: &Git,
    config: &Config,
    tasks: &[TaskCommit],
    old_base: &Commit,
    tip: &Commit,
) -> Result<BTreeMap<TaskId, Commit>> {
    let parent_of = |task: &TaskCommit| task.change().map(|change| change.since[0].clone());
    let mut found = BTreeMap::new();
    for run in tasks.chunk_by(|below, above| parent_of(above).as_ref() == Some(&below.entry.commit)) {
        if let Some(parent) = parent_of(&run[0]).filter(|parent| parent != old_base)
            && let Some(fork) = git.merge_base(parent.as_str(), old_base.as_str()).await?
            && fork != *old_base
        {
            found.extend(Search::new(git, config, &fork, tip).await?.locate(run).await?);
        }
    }
    Ok(found)
}

/// A search through what a branch has gained.
struct Search<'a> {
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

impl<'a> Search<'a> {
    async fn new(git: &'a Git, config: &'a Config, from: &Commit, tip: &'a Commit) -> Result<Self> {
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
    async fn locate(&mut self, tasks: &[TaskCommit]) -> Result<BTreeMap<TaskId, Commit>> {
        let mut found = self.locate_by_history(tasks).await?;
        let mut first = 0;
        while first < tasks.len() {
            let task = &tasks[first];
            if !found.contains_key(&task.entry.id)
                && self.touches(task)
                && let Some((last, commit)) = self.locate_by_content(tasks, first).await?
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
    async fn locate_by_content(&mut self, tasks: &[TaskCommit], first: usize) -> Result<Option<(usize, Commit)>> {
        let Some(start) = tasks[first].change() else { return Ok(None) };
        let candidates = self.candidates(tasks, first);
        if candidates.is_empty() {
            return Ok(None);
        }
        let commits = self.commits_that_touch(&tasks[first]).await?;

        for Candidate { last, is_exact_match } in candidates.into_iter().rev() {
            let change = Change { commit: tasks[last].entry.commit.clone(), since: start.since.clone() };
            for commit in &commits {
                if self.holds(commit, &change).await? {
                    return Ok(Some((last, commit.clone())));
                }
            }
            if is_exact_match {
                return Ok(Some((last, self.tip.clone())));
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

    async fn is_in_tip(&mut self, task: &TaskCommit) -> Result<bool> {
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
        let Applied::Clean(tree) = self.git.apply(change, commit, |path| self.config.conflict_winner(path)).await?
        else {
            return self.has_lines_of(commit, change).await;
        };
        let changes = self.git.file_changes(commit.as_str(), &tree).await?;
        Ok(changes.iter().all(|change| self.config.is_generated(&change.path)))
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
    async fn doubtful_among(&self, remaining: &[&TaskCommit]) -> Result<Vec<TaskId>> {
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
