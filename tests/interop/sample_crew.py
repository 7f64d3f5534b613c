"""Fills a bus with a crew in the middle of a day's work, so that every view of the dashboard has something to show."""

from dataclasses import dataclass

from asp_client import AspClient
from support import Bus, Caller, Repo


@dataclass(frozen=True)
class PlannedTask:
    title: str
    files: str
    after: str | None = None


# These get the ids t-1 to t-9.
PLAN = [
    PlannedTask("Design the order schema", "db/schema.sql"),
    PlannedTask("Write the migration", "db/migrations", after="t-1"),
    PlannedTask("Add the orders API", "src/orders", after="t-2"),
    PlannedTask("Build the checkout page", "web/checkout", after="t-3"),
    PlannedTask("Send receipts by email", "src/mail", after="t-3"),
    PlannedTask("Fix the login timeout", "src/login.ts"),
    PlannedTask("Export orders as CSV", "src/export"),
    PlannedTask("Document the API", "docs/api.md", after="t-6"),
    PlannedTask("Upgrade the test runner", "package.json"),
]
# The agents of one conversation, and the floor state of each. The moderator is its convener.
FLOOR_STATES = {
    "Moderator": "joined",
    "Planner": "has-floor",
    "Researcher": "requesting-floor",
    "Browser": "yielded",
    "Summarizer": "floor-revoked",
}


def populate(bus: Bus, repo: Repo) -> None:
    _add_tasks(bus.chief.at(repo.path))
    _add_coding_agents(bus, repo)
    _add_conversation(bus)


def _add_tasks(chief: Caller) -> None:
    for task in PLAN:
        after = [f"--after={task.after}"] if task.after else []
        chief.add_task(task.title, "--files", task.files, "--criteria", "The tests pass, with one for this.", *after)


def _add_coding_agents(bus: Bus, repo: Repo) -> None:
    """Adds four agents. One works, one is rate-limited, one waits for a verdict and one waits for a decision."""
    asp = {}
    cli = {}
    for name in ["claude-1", "claude-2", "codex-1", "gemini-1"]:
        asp[name] = AspClient(bus, name).register(capabilities=["work"])
        cli[name] = Caller(bus, repo.path, asp[name].token)

    metrics = {"tokensIn": 182_400, "tokensOut": 9_120}
    for name, task_id in {"claude-1": "t-1", "codex-1": "t-6", "gemini-1": "t-7"}.items():
        cli[name].claim(task_id, "--ttl", "1h")
        asp[name].post("heartbeat", lifecycle="busy", activity="editing", metrics=metrics)

    cli["codex-1"].ok("task", "submit", "t-6", "--summary", "Raised the timeout to 30 s.")
    evidence = "FAIL login.test.ts\n  expected the session to be renewed, but it had expired"
    bus.chief.at(repo.path).ok("task", "verify", "t-6", "--fail", "--evidence", evidence)
    cli["codex-1"].claim("t-6")
    summary = "The session is now renewed on each request, and a test covers that."
    cli["codex-1"].ok("task", "submit", "t-6", "--summary", summary)

    cli["gemini-1"].ok(
        "escalate",
        "--task=t-7",
        "--summary=Should the CSV export include customers' email addresses?",
        "--impact=Finance asked for them, but the privacy policy does not list exports.",
        "--recommendation=Leave them out until the policy is updated.",
        "--option=omit: Export without addresses | Finance has to look customers up by id",
        "--option=include: Export with addresses | The policy must change first",
    )

    asp["codex-1"].post("heartbeat", lifecycle="idle")
    asp["gemini-1"].post("heartbeat", lifecycle="idle")
    asp["claude-2"].post("heartbeat", lifecycle="idle", health="rate-limited", activity="until 17:00")
    cli["claude-1"].ok("lease", "acquire", "port:5432", "--ttl", "1h")


def _add_conversation(bus: Bus) -> None:
    """Adds agents that report only through ASP. The browser soon becomes unreachable; the summarizer is quarantined."""
    fleet = AspClient(bus, "fleet", agent_ids=["urn:*"])
    guardrail = AspClient(bus, "sentinel", "guardrail").register()

    for name, state in FLOOR_STATES.items():
        agent_id = f"urn:agent:{name.lower()}"
        role = "convener" if name == "Moderator" else "participant"
        fleet.register(heartbeatIntervalSec=1 if name == "Browser" else 300, agentId=agent_id, name=name)
        floor_change = {"conversationId": "launch-plan", "from": "joined", "to": state, "role": role}
        fleet.post("floor_change", agentId=agent_id, **floor_change)

    fleet.change("task", "working", agentId="urn:agent:browser", taskId="compare-prices")
    guardrail.change(
        "governance",
        "quarantined",
        agentId="urn:agent:summarizer",
        source="guardrail",
        reason="suspected-prompt-injection",
    )
