"""Generated from `schemas/` by `scripts/generate_types.py`. Do not edit it."""

from typing import Any, Literal, NotRequired, TypeAlias, TypedDict


class Decision(TypedDict):
    label: str
    note: NotRequired[str | None]
    decided_by: str
    decided_at: str


class Option(TypedDict):
    label: str
    description: str
    tradeoff: str
    estimated_time: NotRequired[str | None]
    risk_level: NotRequired[Literal["low", "medium", "high"] | None]
    carries_out: NotRequired[list[dict[str, Any]]]
    """What the bus does, with the Chief's authority, if this is chosen. The Chief is shown it."""


Priority: TypeAlias = Literal["low", "normal", "high", "critical"]


class Task(TypedDict):
    """An optional field that has no value is left out, except for `holder` and `fence`."""

    id: str
    title: str
    state: Literal["blocked", "ready", "claimed", "verifying", "done", "failed", "canceled", "abandoned"]
    holder: NotRequired[str | None]
    """Who has the current attempt, while the task is `claimed` or `verifying`."""
    fence: NotRequired[int | None]
    """The current attempt's fence."""
    ttl_ms: NotRequired[int | None]
    """The current claim's countdown."""
    attempts: int
    """Attempts begun, less those that ended through no fault of the work."""
    chain: list[str]
    """Who delegated it, from the first delegator of its ancestors down, and then `to`."""
    delegator: str
    origin: NotRequired[dict[str, Any] | None]
    """The task that its chain began with, unless that is this one."""
    to: NotRequired[str | None]
    """Only this agent may claim it."""
    needs: NotRequired[list[str]]
    """Only an agent with all of these capabilities may claim it."""
    scope: NotRequired[str | None]
    """Only an agent whose definition reaches this scope may claim it."""
    read_only: NotRequired[bool]
    """Its result is a report, and never a commit."""
    over_budget: NotRequired[str | None]
    """Which budget has stopped it."""
    priority: Priority
    estimate_ms: NotRequired[int | None]
    due: NotRequired[str | None]
    """When the Chief wants it done."""
    assumes: NotRequired[list[str]]
    """The assumptions that it rests on, and those of them whose failure holds it."""
    held_by: NotRequired[list[str]]
    repository: NotRequired[str | None]
    files: list[str]
    check: NotRequired[str | None]
    """A name from the project's `[checks]`."""
    check_command: NotRequired[str | None]
    """A check that the Chief wrote out."""
    criteria: NotRequired[str | None]
    context: NotRequired[str | None]
    after: list[str]
    parents: list[str]
    waits_for: list[str]
    """The blockers and children that are not done yet."""
    questions: list[str]
    """Escalations that it waits for."""
    deferred: bool
    """Set aside until the Chief reopens it."""
    created_at: str
    deadline: NotRequired[str | None]
    """When it is abandoned, unless it has a result."""
    trace: NotRequired[str | None]
    """The W3C `traceparent` under which it was added, or else that of the task that it came from. All its events belong to that trace."""
    progress: NotRequired[str | None]
    """The holder's latest word."""
    submission: NotRequired[dict[str, Any] | None]
    history: list[dict[str, Any]]
    """The latest attempts that have ended, oldest first."""
    decisions: list[dict[str, Any]]
    """The Chief's latest answers about it."""
    inquiries: NotRequired[list[dict[str, Any]]]
    """The latest questions to its delegator. It waits while the last has no answer."""
    result: NotRequired[str | None]
    """The summary of the submission that passed."""
    chore: NotRequired[dict[str, Any] | None]
    merged: NotRequired[dict[str, Any] | None]
    """The merge that brought it in. Its change is that commit's difference from its first parent."""
    reverted_by: NotRequired[str | None]
    """The task that has since taken its change out."""


class Escalation(TypedDict):
    """What was asked, and what has become of it."""

    state: Literal["open", "decided", "withdrawn"]
    count: int
    """How many times it was raised."""
    decision: NotRequired[Decision | None]
    raised_at: str
    askers: list[dict[str, Any]]
    """Everyone who waits for the answer."""
    remind_at: str
    """When the Chief is next reminded, and how often that has happened. No deadline decides anything."""
    reminders: int
    used_at: NotRequired[str | None]
    """When the approval was spent."""
    escalation_id: str
    timestamp: str
    from_agent: str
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
    """The task that waits for the decision."""
    topic: NotRequired[str | None]
    """Questions with one topic, type and set of labels are one question, however they are worded."""
    affects: NotRequired[list[str]]
    """Other tasks that it is about. It does not make them wait."""


class Message(TypedDict):
    """Sends a message to `to_agent`, or to everyone with `crew`. Some payloads also act."""

    message_id: str
    timestamp: str
    from_agent: str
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
