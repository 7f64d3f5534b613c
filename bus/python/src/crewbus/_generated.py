"""Generated from `schemas/` by `scripts/generate_types.py`. Do not edit it."""

from typing import Any, Literal, NotRequired, TypeAlias, TypedDict


class Decision(TypedDict):
    """The Chief's decision."""

    label: str
    """The label of the option that was chosen."""
    note: NotRequired[str | None]
    decided_by: str
    decided_at: str


class Option(TypedDict):
    """One option that the Chief can choose."""

    label: str
    """The name by which the Chief chooses it."""
    description: str
    tradeoff: str
    estimated_time: NotRequired[str | None]
    risk_level: NotRequired[Literal["low", "medium", "high"] | None]
    carries_out: NotRequired[list[dict[str, Any]]]
    """What the bus does, with the Chief's authority, if this option is chosen. The Chief is shown these actions."""


Priority: TypeAlias = Literal["low", "normal", "high", "critical"]


class Task(TypedDict):
    """A unit of work. An optional field that has no value is left out, except for `holder` and `fence`."""

    id: str
    title: str
    state: Literal["blocked", "ready", "claimed", "verifying", "done", "failed", "canceled", "abandoned"]
    holder: NotRequired[str | None]
    """The agent that has the current attempt, while the task is `claimed` or `verifying`."""
    fence: NotRequired[int | None]
    """The fence of the current attempt."""
    ttl_ms: NotRequired[int | None]
    """How long the current claim lasts without a renewal."""
    attempts: int
    """The number of attempts begun, not counting those that ended through no fault of the work."""
    chain: list[str]
    """
    The agents that it has passed through: the delegator of its first ancestor, each later delegator, and then
    `to`.
    """
    delegator: str
    """Who added it."""
    origin: NotRequired[dict[str, Any] | None]
    """The task that its chain of delegations began with, unless that is this task."""
    to: NotRequired[str | None]
    """Only this agent may claim it."""
    needs: NotRequired[list[str]]
    """Only an agent with all of these capabilities may claim it."""
    scope: NotRequired[str | None]
    """Only an agent whose definition covers this scope may claim it."""
    read_only: NotRequired[bool]
    """Whether its result is a report, and never a commit."""
    over_budget: NotRequired[str | None]
    """Describes the budget that has stopped it."""
    priority: Priority
    estimate_ms: NotRequired[int | None]
    """How long the work should take."""
    due: NotRequired[str | None]
    """When the Chief wants it done."""
    assumes: NotRequired[list[str]]
    """The assumptions that it depends on."""
    held_by: NotRequired[list[str]]
    """Those of its assumptions that have failed. It cannot start while there are any."""
    repository: NotRequired[str | None]
    repository_name: NotRequired[str | None]
    """What people call its repository, which is usually the name of its folder."""
    base: NotRequired[str | None]
    """The branch that it is built on and shipped to. If absent, the one that its repository's crew was started on."""
    files: list[str]
    """The files that are leased to each attempt."""
    named_files: NotRequired[int | None]
    """How many of `files` it was given. The rest were added as its attempts changed them. Absent if none were."""
    check: NotRequired[str | None]
    """The name of its check in the project's `[checks]`."""
    check_command: NotRequired[str | None]
    """Its check, as a shell command that the Chief wrote."""
    changes_tests: NotRequired[bool]
    """Whether it is meant to change what existing tests expect."""
    criteria: NotRequired[str | None]
    """What the result must achieve."""
    context: NotRequired[str | None]
    after: list[str]
    """The tasks that must be done first."""
    parents: list[str]
    """The tasks that it is a part of. They wait for it."""
    waits_for: list[str]
    """Its blockers and children that are not done yet."""
    questions: list[str]
    """The escalations that it waits for."""
    deferred: bool
    """Whether it is set aside until the Chief reopens it."""
    created_at: str
    deadline: NotRequired[str | None]
    """When it will be abandoned, unless it has a result by then."""
    trace: NotRequired[str | None]
    """
    The W3C `traceparent` under which it was added, or else that of the task that it came from. All its events
    belong to that trace.
    """
    progress: NotRequired[str | None]
    """The holder's latest progress note."""
    profile: NotRequired[dict[str, Any] | None]
    """What the current attempt's agent was given."""
    submission: NotRequired[dict[str, Any] | None]
    """The work that waits for a verdict."""
    history: list[dict[str, Any]]
    """The latest attempts that have ended, oldest first."""
    decisions: list[dict[str, Any]]
    """The Chief's latest answers to escalations about it."""
    inquiries: NotRequired[list[dict[str, Any]]]
    """The latest questions to its delegator. The task waits while the last one has no answer."""
    notes: NotRequired[list[dict[str, Any]]]
    """The latest messages from the Chief, and the reasons for approving, stopping or canceling it."""
    reworks: NotRequired[list[dict[str, Any]]]
    """The latest times that the Chief has sent its change back, oldest first."""
    summary: NotRequired[str | None]
    """The last words of its latest submission or question."""
    sent_back_for: NotRequired[
        list[Literal["changed_tests", "intermittent_failure", "fails_other_check", "unfinished"]]
    ]
    """What a judge has sent earlier submissions back for."""
    tests: NotRequired[dict[str, Any] | None]
    """What is known about the tests of the submission that passed."""
    result: NotRequired[str | None]
    """The summary of the submission that passed."""
    chore: NotRequired[dict[str, Any] | None]
    """Present if the bus added the task, to repair a base or to undo a shipped task."""
    merged: NotRequired[dict[str, Any] | None]
    """
    Its commit, which gets a new id whenever its stack is replayed. Its change is that commit's difference from
    its first parent.
    """
    patch_of: NotRequired[str | None]
    """The first commit that had the same patch, if that is an earlier one. It identifies the change across replays."""
    shipping: NotRequired[Literal["unshipped", "handed_over", "shipped", "rework", "taken_out"] | None]
    """How far that commit has come."""
    shipped_in: NotRequired[str | None]
    """The commit of the user's branch in which it arrived."""
    lost_workers: NotRequired[int | None]
    """How many of its `attempts` were lost because their worker died. These are not held against the work."""
    returns: NotRequired[int | None]
    """How many times it has gone back to a worker after it was done."""
    reverted_by: NotRequired[str | None]
    """The task that has since undone its change. For a task that was taken out, that is the task itself."""


class Escalation(TypedDict):
    """A question for the Chief, and what has become of it."""

    state: Literal["open", "decided", "withdrawn"]
    count: int
    """How many times it was raised."""
    decision: NotRequired[Decision | None]
    raised_at: str
    askers: list[dict[str, Any]]
    """Everyone who waits for the answer."""
    remind_at: str
    """When the Chief is next reminded. The bus only reminds: it never decides because a deadline has passed."""
    reminders: int
    """How many times the Chief has been reminded."""
    used_at: NotRequired[str | None]
    """When the approval was used up."""
    escalation_id: str
    """Also serves as the request id."""
    timestamp: str
    from_agent: str
    """Must be the sender's name."""
    escalation_type: Literal[
        "prioritization_decision",
        "scope_change",
        "external_dependency_failure",
        "timeline_impact",
        "irreversible_action_approval",
        "budget_exceeded",
        "repeated_failure",
        "shippability_assessment",
    ]
    situation: dict[str, Any]
    options: list[Option]
    recommendation: NotRequired[str | None]
    deadline_for_decision: NotRequired[str | None]
    task_id: NotRequired[str | None]
    """A task that must wait for the decision."""
    topic: NotRequired[str | None]
    """Questions with the same topic, type and option labels are pooled as one, however they are worded."""
    affects: NotRequired[list[str]]
    """Other tasks that the question is about. They do not wait for it."""
    target: NotRequired[dict[str, Any] | None]
    """The repository and the branch that the question is about. With `task_id`, the bus fills in the task's."""


class Message(TypedDict):
    """Sends a message to `to_agent`, or to everyone if that is `crew`. Some payloads also carry out an action."""

    message_id: str
    """Also serves as the request id."""
    timestamp: str
    from_agent: str
    """Must be the sender's name."""
    to_agent: str
    message_type: Literal[
        "status_update",
        "task_complete",
        "task_failed",
        "escalation",
        "blocker_detected",
        "verification_request",
        "verification_result",
        "conflict_alert",
        "assumption_failed",
    ]
    priority: NotRequired[Priority | None]
    payload: dict[str, Any]
