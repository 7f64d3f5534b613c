//! The requests that read and maintain stacks.
//!
//! A stack is the list of unshipped tasks for one branch of one repository, each with its one commit. The bus runs no
//! git, so a judge does the work in the repository and reports it with these requests.

use crate::{Branch, StackId, Target, TaskId, Timestamp, limits, task::Commit};

requests! {
    /// Lists the tasks of a stack, from the bottom up.
    pub struct ShowStack {
        pub stack: StackId,
        /// Lists the tasks that have lately shipped from it instead.
        #[serde(default)]
        pub shipped: bool,
        pub cursor: Option<String>,
    }

    /// Begins a stack for a branch, unless it has one.
    pub struct OpenStack {
        pub stack: StackId,
        #[schemars(length(max = limits::MAX_REPOSITORY_NAME_CHARS))]
        pub repository_name: Option<String>,
        /// Makes it the stack that the crew was started on. That one gets the tasks that name no branch.
        #[serde(default)]
        pub is_primary: bool,
    }

    /// Fills a new stack with the unshipped work on the integration branch of a release without stacks.
    pub struct ConvertBranch {
        pub stack: StackId,
        /// The head of that branch.
        pub head: Commit,
        /// The latest commit of the user's that it holds.
        pub base_commit: Commit,
        #[schemars(length(max = limits::MAX_STACK_TASKS))]
        pub tasks: Vec<ConvertedTask>,
        /// The heads that the branch has had since its last task. An open offer may name any of them.
        #[schemars(length(max = limits::MAX_STACK_TASKS))]
        pub offered_as: Vec<Commit>,
    }

    /// One task of an old integration branch, as a single commit.
    pub struct ConvertedTask {
        pub id: TaskId,
        pub commit: Commit,
        /// Whether the `ship` command has run on it.
        pub is_handed_over: bool,
        /// Whether the Chief has approved shipping it.
        pub is_approved: bool,
    }

    /// Reports which of a stack's tasks the user's branch has gained or lost.
    pub struct ReportLanded {
        pub stack: StackId,
        /// The stack's `revision` when it was read.
        pub revision: u64,
        /// The tasks that are on the branch, each with the commit that brought it. That includes shipped tasks whose
        /// commit the user has rewritten.
        #[schemars(length(max = limits::MAX_STACK_TASKS))]
        pub landed: Vec<TaskCommit>,
        /// The tasks that were handed over, and may or may not have landed in another form.
        #[schemars(length(max = limits::MAX_STACK_TASKS))]
        pub doubtful: Vec<TaskId>,
        /// The shipped tasks that the branch no longer has.
        #[schemars(length(max = limits::MAX_STACK_TASKS))]
        pub lost: Vec<TaskId>,
    }

    /// Moves a stack onto another commit of its base branch. Each of its tasks must be in `tasks` or in `returned`,
    /// except those that are being taken out. It is refused with `stale_fence` if the stack has changed meanwhile.
    pub struct ReportReplay {
        pub stack: StackId,
        /// The stack's `revision` and `head` when it was read.
        pub revision: u64,
        pub old_head: Option<Commit>,
        pub base_commit: Commit,
        #[schemars(length(max = limits::MAX_STACK_TASKS))]
        pub tasks: Vec<ReplayedTask>,
        #[schemars(length(max = limits::MAX_STACK_TASKS))]
        pub returned: Vec<ReturnedTask>,
        #[schemars(length(min = 1, max = limits::MAX_NOTE_CHARS))]
        pub evidence: String,
        /// Whether the base fails its check, and the Chief has chosen to go on all the same.
        #[serde(default)]
        pub is_red: bool,
        /// Present if the replay has moved the tasks of the approved offer beneath those that it leaves out.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub reordered: Option<Reordering>,
    }

    /// How a replay has split a stack for an offer. In each part the tasks keep their order.
    pub struct Reordering {
        pub offer: u64,
        /// The offer's tasks that stay in the upper part, because they do not apply or pass without it.
        #[schemars(length(max = limits::MAX_STACK_TASKS))]
        pub staying: Vec<ReturnedTask>,
    }

    /// A task that does not apply or pass, and why.
    pub struct ReturnedTask {
        pub id: TaskId,
        #[schemars(length(min = 1, max = limits::MAX_NOTE_CHARS))]
        pub reason: String,
    }

    /// Reports what keeps a stack from following its branch or, with no `problem`, that nothing does any more. Only a
    /// judge may, except that the holder of a task may report that its branch is missing.
    pub struct ReportStackProblem {
        pub stack: StackId,
        pub problem: Option<StackProblem>,
    }

    /// Reports a commit that someone else has made on the crew's branch.
    pub struct ReportStrayCommit {
        pub stack: StackId,
        pub commit: Commit,
        /// The commits that were reported earlier, and that this one builds on.
        #[schemars(length(max = 100))]
        pub replaces: Vec<Commit>,
    }

    /// Gives the Chief's answer to a question about a stack.
    pub struct SettleStack {
        pub stack: StackId,
        pub answer: StackAnswer,
    }
}

data! {
    /// A task and a commit.
    pub struct TaskCommit {
        pub id: TaskId,
        pub commit: Commit,
    }

    /// A task's commit after a replay.
    pub struct ReplayedTask {
        pub id: TaskId,
        pub commit: Commit,
        /// Whether its patch differs from the one before.
        pub is_changed: bool,
        /// Whether this very commit has passed the check.
        pub is_checked: bool,
    }

    /// What keeps a stack from following its branch.
    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum StackProblem {
        /// The branch is gone. `replacement` is another that the work could move to.
        BaseMissing { replacement: Option<Branch> },
        /// The judge keeps meeting an error of its own.
        Error {
            #[schemars(length(max = limits::MAX_NOTE_CHARS))]
            cause: String,
        },
    }

    /// The Chief's answer to a question about a stack.
    #[serde(tag = "kind", rename_all = "snake_case")]
    pub enum StackAnswer {
        /// The handed-over tasks in question are on the branch.
        Landed,
        /// They are not, so they are offered again.
        NotLanded,
        /// The shipped tasks that the branch has lost go back on the stack.
        Restore,
        /// They stay out.
        Forget,
        /// A commit that someone made on the crew's branch becomes a task.
        Adopt { commit: Commit },
        /// The work for a branch that is gone moves to another.
        Move { to: Branch },
        /// That work is dropped.
        Drop,
    }

    /// The state of one stack, without its tasks.
    pub struct StackSummary {
        #[serde(flatten)]
        pub id: StackId,
        pub repository_name: Option<String>,
        /// Whether the crew was started on this branch, so that `crew/integration` mirrors this stack.
        pub is_primary: bool,
        /// The commit of the branch that the stack is built on. It is absent until a judge has read the branch.
        pub base_commit: Option<Commit>,
        /// The last task's commit, or else `base_commit`.
        pub head: Option<Commit>,
        /// Rises whenever tasks leave or join the stack, other than by a verdict.
        pub revision: u64,
        /// Whether `head` no longer holds exactly the stack's tasks, so that a judge has to replay them.
        pub is_stale: bool,
        pub unshipped: usize,
        pub handed_over: usize,
        pub offer: Option<OfferSummary>,
        /// The task that is to repair the base, while that fails its check.
        pub triage: Option<TaskId>,
        /// Whether it waits for the Chief to say if some handed-over tasks have landed.
        pub is_in_doubt: bool,
        pub problem: Option<StackProblem>,
        /// The latest commits that someone else has made on the crew's branch.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub stray_commits: Vec<Commit>,
        /// The first task whose new tests have not yet been run without its change.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub untried_tests: Option<TaskId>,
        /// Present until a judge has converted the integration branch of a release without stacks.
        pub old_branch: Option<OldBranch>,
    }

    /// A stack's latest offer.
    pub struct OfferSummary {
        pub number: u64,
        /// The head of the stack when it was made.
        pub commit: Commit,
        pub is_approved: bool,
        /// Whether it can no longer be approved or shipped.
        pub has_lapsed: bool,
        /// Whether its tasks lie beneath all other unshipped ones, and the commit of the last has itself passed the check.
        pub is_checked: bool,
        /// How many times the stack has been replayed and checked since the approval.
        pub replays: u32,
        /// Why the last approval did not lead to shipping.
        pub problem: Option<String>,
    }

    /// What the ledger says about the integration branch of a release without stacks.
    pub struct OldBranch {
        pub head: Commit,
        /// The latest commit of it that was shipped.
        pub shipped: Option<Commit>,
        /// The commit of it that the Chief has approved.
        pub approved: Option<Commit>,
    }

    /// One task of a stack.
    pub struct StackEntry {
        pub id: TaskId,
        pub title: String,
        pub commit: Commit,
        /// The tasks that had to be done before it.
        pub after: Vec<TaskId>,
        /// The unshipped tasks that it cannot ship without: those of `after`, its children, and a repair of the base.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub needs: Vec<TaskId>,
        /// See the same field of a task.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub patch_of: Option<Commit>,
        /// Whether this very commit has passed a check.
        pub is_checked: bool,
        pub is_offered: bool,
        /// When the `ship` command ran on it. The tasks of one offer have the same time.
        pub handed_over_at: Option<Timestamp>,
        /// Whether the next replay leaves it out.
        pub is_taken_out: bool,
        /// Whether the next replay gives it back to a worker, as the Chief has asked.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        pub awaits_rework: bool,
        /// Why it did not go with the rest of the last offer that was approved.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub stayed_because: Option<String>,
        /// Whether it repairs a base that failed its check.
        pub is_repair: bool,
        /// For a task that has shipped, the commit of the user's branch in which it arrived.
        pub shipped_in: Option<Commit>,
    }

    /// One stack, as the request left it. It is absent if the stack has been closed.
    pub struct StackReply {
        pub stack: Option<StackSummary>,
    }

    /// One page of a stack's tasks.
    pub struct StackPage {
        pub stack: StackSummary,
        pub tasks: Vec<StackEntry>,
        pub cursor: Option<String>,
    }
}

impl StackEntry {
    /// Whether the Chief could ship it.
    pub fn is_unshipped(&self) -> bool {
        self.handed_over_at.is_none() && !self.is_taken_out && !self.awaits_rework
    }

    /// The commit that identifies its change across replays.
    pub fn reviewed_commit(&self) -> &Commit {
        self.patch_of.as_ref().unwrap_or(&self.commit)
    }
}

impl StackSummary {
    pub fn target(&self) -> Target {
        let StackId { repository, base } = self.id.clone();
        Target { repository, repository_name: self.repository_name.clone(), base: Some(base) }
    }

    /// Whether it has any task that the user's branch lacks.
    pub fn has_tasks(&self) -> bool {
        self.unshipped + self.handed_over > 0
    }

    /// The offer that the Chief has approved, and that has not been shipped yet.
    pub fn approved_offer(&self) -> Option<&OfferSummary> {
        self.offer.as_ref().filter(|offer| offer.is_approved && !offer.has_lapsed)
    }

    pub fn is_base_missing(&self) -> bool {
        matches!(self.problem, Some(StackProblem::BaseMissing { .. }))
    }

    /// Why the stack cannot follow its branch or ship, if that is so.
    pub fn hold_reason(&self) -> Option<String> {
        let base = &self.id.base;
        match (&self.problem, &self.triage) {
            (Some(StackProblem::BaseMissing { .. }), _) => Some(format!("the branch {base} is gone")),
            (Some(StackProblem::Error { cause }), _) => Some(format!("it could not be replayed on {base}: {cause}")),
            (None, Some(triage)) => Some(format!("its base fails the check, until {triage} repairs that")),
            (None, None) if self.is_in_doubt => {
                Some(format!("the Chief is asked whether the work that was handed over has landed on {base}"))
            }
            (None, None) => None,
        }
    }
}
