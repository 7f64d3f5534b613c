"""What the bus sends, as plain dictionaries. A newer bus may add fields; `schemas/` has them all."""

from typing import Any, Literal, NotRequired, TypeAlias, TypedDict

Json: TypeAlias = dict[str, Any]
Priority: TypeAlias = Literal["low", "normal", "high", "critical"]


class Task(TypedDict):
    id: str
    title: str
    state: str
    holder: str | None
    fence: int | None
    attempts: int
    chain: list[str]
    delegator: str
    priority: Priority
    files: list[str]
    after: list[str]
    parents: list[str]
    waits_for: list[str]
    history: list[Json]
    decisions: list[Json]
    created_at: str
    to: NotRequired[str]
    needs: NotRequired[list[str]]
    repository: NotRequired[str]
    check: NotRequired[str]
    criteria: NotRequired[str]
    context: NotRequired[str]
    progress: NotRequired[str]
    submission: NotRequired[Json]


class Message(TypedDict):
    """An EngSystemMessage."""

    message_id: str
    timestamp: str
    from_agent: str
    to_agent: str
    message_type: str
    payload: Json
    priority: NotRequired[Priority]


class Option(TypedDict):
    """One of the answers that the Chief may choose."""

    label: str
    description: str
    tradeoff: str
    estimated_time: NotRequired[str]
    risk_level: NotRequired[Literal["low", "medium", "high"]]
    carries_out: NotRequired[list[Json]]


class Decision(TypedDict):
    label: str
    note: str | None
    decided_by: str
    decided_at: str


class Escalation(TypedDict):
    """An EscalationToChiefAgentic, and what has become of it."""

    escalation_id: str
    timestamp: str
    from_agent: str
    escalation_type: str
    situation: Json
    options: list[Option]
    state: str
    count: int
    decision: Decision | None
    recommendation: NotRequired[str]
    task_id: NotRequired[str]


def given(**fields: Any) -> Json:
    """The fields that have a value."""
    return {name: value for name, value in fields.items() if value is not None}
