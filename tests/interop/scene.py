"""A crew in the middle of a day's work, with something in every view."""

from asp import Client
from support import Caller

PLAN = [
    ("Design the order schema", [], "db/schema.sql"),
    ("Write the migration", [1], "db/migrations"),
    ("Add the orders API", [2], "src/orders"),
    ("Build the checkout page", [3], "web/checkout"),
    ("Send receipts by email", [3], "src/mail"),
    ("Fix the login timeout", [], "src/login.ts"),
    ("Export orders as CSV", [], "src/export"),
    ("Document the API", [6], "docs/api.md"),
    ("Upgrade the test runner", [], "package.json"),
]


def busy(bus, repo):
    chief = bus.chief.at(repo.path)
    for title, after, files in PLAN:
        chief.ok(
            "task",
            "add",
            title,
            "--files",
            files,
            "--criteria",
            "The tests pass, with one for this.",
            *(f"--after=t-{n}" for n in after),
        )
    asp = {
        name: Client(bus, name).register(capabilities=["work"])
        for name in ("claude-1", "claude-2", "codex-1", "gemini-1")
    }
    cli = {name: Caller(bus, repo.path, client.token) for name, client in asp.items()}
    for name, task in ("claude-1", "t-1"), ("codex-1", "t-6"), ("gemini-1", "t-7"):
        cli[name].ok("task", "claim", task, "--ttl", "1h")
        asp[name].post(
            "heartbeat", lifecycle="busy", activity="editing", metrics={"tokensIn": 182_400, "tokensOut": 9_120}
        )
    cli["codex-1"].ok("task", "submit", "t-6", "--summary", "Raised the timeout to 30 s.")
    chief.ok(
        "task",
        "verify",
        "t-6",
        "--fail",
        "--evidence",
        "FAIL login.test.ts\n  expected the session to be renewed, but it had expired",
    )
    cli["codex-1"].ok("task", "claim", "t-6")
    cli["codex-1"].ok(
        "task", "submit", "t-6", "--summary", "The session is now renewed on each request, and a test covers that."
    )
    cli["gemini-1"].ok(
        "escalate", "--task=t-7", "--summary=Should the CSV export include customers' email addresses?",
        "--impact=Finance asked for them, but the privacy policy does not list exports.",
        "--recommendation=Leave them out until the policy is updated.",
        "--option=omit: Export without addresses | Finance has to look customers up by id",
        "--option=include: Export with addresses | The policy must change first",
    )  # fmt: skip
    for name in "codex-1", "gemini-1":
        asp[name].post("heartbeat", lifecycle="idle")
    asp["claude-2"].post("heartbeat", lifecycle="idle", health="rate-limited", activity="until 17:00")
    cli["claude-1"].ok("lease", "acquire", "port:5432", "--ttl", "1h")

    fleet, guard = Client(bus, "fleet", ids=["urn:*"]), Client(bus, "sentinel", "guardrail").register()
    for name, floor, role in [
        ("Moderator", "joined", "convener"),
        ("Planner", "has-floor", "participant"),
        ("Researcher", "requesting-floor", "participant"),
        ("Browser", "yielded", "participant"),
        ("Summarizer", "floor-revoked", "participant"),
    ]:
        id = f"urn:agent:{name.lower()}"
        fleet.register(1 if name == "Browser" else 300, agentId=id, name=name)
        fleet.post("floor_change", agentId=id, conversationId="launch-plan", to=floor, role=role, **{"from": "joined"})
    fleet.change("task", "working", agentId="urn:agent:browser", taskId="compare-prices")
    guard.change(
        "governance",
        "quarantined",
        agentId="urn:agent:summarizer",
        source="guardrail",
        reason="suspected-prompt-injection",
    )
