"""Prices, the cost of accepted tasks, and the totals that an earlier release has stored."""

import csv
import json
import subprocess
from collections import defaultdict
from pathlib import Path
from typing import Any

import pytest
from playwright.sync_api import expect

import fake_provider
from browser import check_views_fit, section, sign_in, visit
from prompt_steps import PromptAuthor, define
from scripted_crew import ScriptedCrew
from support import PROGRAM, ROOT, TIMEOUT_SECONDS, Bus, Caller, wait_until

SAMPLES = ROOT / "tests/samples"


def text(caller: Caller, *arguments: str) -> str:
    command = [PROGRAM, "--chief", *arguments]
    return subprocess.run(
        command, env=caller.env, capture_output=True, text=True, check=True, timeout=TIMEOUT_SECONDS
    ).stdout


def attempt(bus: Bus, agent: Caller, task_id: str, verdict: str, *usage: str) -> None:
    """The agent spends something on the task, and the Chief gives a verdict."""
    agent.claim(task_id)
    agent.ok("usage", "record", "--task", task_id, *usage)
    agent.ok("task", "submit", task_id)
    bus.verify(task_id, verdict)


def outcomes(bus: Bus, *flags: str) -> list[tuple[Any, ...]]:
    reply = bus.chief.ok("cost", "--per-task", *flags)
    columns = ["task_id", "agent_id", "accepted", "rejected", "cost_usd", "rejected_usd"]
    return [tuple(row[column] for column in columns) for row in reply["tasks"]]


@pytest.fixture
def two_workers(bus: Bus) -> Bus:
    """`cheap` does `t-1`, and fails at `t-2`, which `dear` then does on a subscription."""
    cheap = bus.agent("cheap")
    dear = bus.agent("dear")
    bus.chief.add_task("Easy")
    bus.chief.add_task("Hard")
    haiku = ["--model=claude-haiku-4-5-20251001", "--tokens-in=2000000", "--tokens-cache-read=1000000"]
    attempt(bus, cheap, "t-1", "--pass", *haiku)
    attempt(bus, cheap, "t-2", "--fail", *haiku)
    attempt(bus, dear, "t-2", "--pass", "--model=claude-opus-4-5", "--tokens-out=200000", "--subscription")
    wait_until(lambda: bus.chief.ok("cost", "--per-worker")["total"]["accepted"] == 2)
    return bus


def test_cost_shows_what_accepted_tasks_and_rejected_attempts_have_cost(two_workers):
    chief = two_workers.chief
    assert outcomes(two_workers) == [("t-2", "dear", 1, 1, 6.1, 1.1), ("t-1", "cheap", 1, 0, 1.1, 0.0)]

    rows = list(csv.DictReader(text(chief, "cost", "--per-worker", "--csv").splitlines()))
    columns = ["agent_id", "model", "per_accepted_usd", "rejected_usd", "estimated_usd"]
    assert [[row[column] for column in columns] for row in rows] == [
        ["cheap", "claude-haiku-4-5-20251001", "2.2", "1.1", "0.0"],
        ["dear", "claude-opus-4-5", "5.0", "0.0", "5.0"],
    ]

    shown = text(chief, "cost")
    assert "$7.20, of which $5.00 is an estimate" in shown
    assert "2 tasks accepted, at $3.60 each. 1 attempt rejected, which cost $1.10." in shown


def test_the_page_shows_the_same_on_a_desktop_and_on_a_phone(two_workers, page):
    sign_in(page, two_workers.chief)
    visit(page, "cost")
    expect(page.locator(".tile", has_text="Cost")).to_contain_text("$7.20 (estimate)")
    expect(section(page, "By model")).to_contain_text("2M cache read")
    cheap = section(page, "Accepted tasks").locator("tr", has_text="cheap").locator("td")
    expect(cheap).to_have_text(
        ["cheap", "claude-haiku-4-5-20251001", "1", "$2.20", "$1.10 for 1 attempt", "$0.00", "$2.20"]
    )

    section(page, "By task").get_by_role("link", name="t-2").click()
    expect(section(page, "Cost").locator("tr", has_text="dear")).to_contain_text("$5.00 (estimate)")
    check_views_fit(page, ["cost", "task/t-2"], "costs")


def test_the_page_shows_what_an_attempt_was_given(bus, repo, page, tmp_path):
    crew = ScriptedCrew(bus, repo).start()
    with fake_provider.serve(bus.home):
        PromptAuthor(bus, tmp_path / "prompts").deploy("Prefer small commits.")
    define(bus, "ana", model="small-1", prompt_set=["style"])
    task = crew.run_task("echo more >> notes")

    sign_in(page, bus.chief)
    visit(page, f"task/{task['id']}")
    expect(section(page, "Attempts")).to_contain_text("model small-1 · prompt style@1")


def test_a_change_that_is_reworked_or_reverted_no_longer_counts_as_accepted(bus, repo):
    crew = ScriptedCrew(bus, repo).start()
    task_id = crew.add_task("crewbus usage record --model m --tokens-in 1 --usd 2; echo more >> notes")
    crew.wait_for_merge(task_id)
    crew.wait_until(lambda: outcomes(bus) == [(task_id, "ana", 1, 0, 2.0, 0.0)])

    crew.chief.ok("task", "rework", task_id, "--note", "Say more")
    crew.wait_until(lambda: outcomes(bus) == [(task_id, "ana", 1, 1, 4.0, 2.0)])

    offer = crew.chief.ok("ship")
    crew.chief.ok("decide", offer["escalation"]["escalation_id"], "merge")
    crew.chief.ok("task", "revert", task_id)
    crew.wait_until(lambda: outcomes(bus) == [(task_id, "ana", 0, 2, 4.0, 4.0)])
    assert [row["agent_id"] for row in bus.chief.ok("cost")["rows"]] == ["ana"]


def test_price_says_what_a_model_gets_and_from_where(bus):
    table = bus.chief.ok("price", "list")["built_in"]
    assert f"the built-in table of {table['date']}" in text(bus.chief, "price", "list")
    model = "claude-haiku-4-5-20251001"
    assert f"{model} gets the price of claude-haiku-4-5 in the built-in table" in text(
        bus.chief, "price", "show", model
    )
    assert "no price" in text(bus.chief, "price", "show", "llama3.2")

    bus.chief.ok("price", "set", "claude-*", "--input=3", "--output=9", "--cache-write=0")
    assert bus.chief.ok("price", "show", model)["model"] == {
        "source": "owner",
        "entry": "claude-*",
        "price": {"input": 3, "output": 9, "cache_read": 0.3, "cache_write": 0},
    }


def costs_by_the_rules_of_format_1(ledger: Path) -> dict[tuple[str, str, str], dict[str, Any]]:
    """Adds up a ledger's charges by agent, model and task. The last prices apply to all tokens with no cost."""
    sums: dict[tuple[str, str, str], dict[str, int]] = defaultdict(lambda: defaultdict(int))
    prices = {}
    lines = [json.loads(line) for line in ledger.read_text().splitlines()]
    records = [line["record"] for line in lines if line.get("service") == "usage" and "record" in line]
    for event in [entry["fact"]["event"] for record in records for entry in record["entries"] if "fact" in entry]:
        prices = event.get("prices", {}).get("models", prices)
        for charge in event.get("charges", []):
            for field, amount in charge["totals"].items():
                sums[event["agent"], charge["model"] or "", charge["task_id"] or ""][field] += amount

    costs = {}
    for (agent, model, task), total in sums.items():
        unpriced_in = total["tokens_in"] - total["priced_in"]
        unpriced_out = total["tokens_out"] - total["priced_out"]
        price = prices.get(model)
        estimate = unpriced_in * price["input"] + unpriced_out * price["output"] if price else 0
        if total["tokens_in"] or total["tokens_out"]:
            costs[agent, model, task] = {
                "tokens_in": total["tokens_in"],
                "tokens_out": total["tokens_out"],
                "cost_usd": (total["micro_usd"] + estimate) / 1e6 or None,
                "unpriced_tokens": 0 if price else unpriced_in + unpriced_out,
            }
    return costs


def stored_costs(bus: Bus) -> dict[tuple[str, str, str], dict[str, Any]]:
    rows = bus.chief.ok("cost", "--since=2026-01-01", "--by=agent,model,task")["rows"]
    fields = ["tokens_in", "tokens_out", "cost_usd", "unpriced_tokens"]
    return {
        (row["agent_id"], row["model"], row["task_id"]): {field: row[field] for field in fields}
        for row in rows
        if row["tokens_in"] or row["tokens_out"]
    }


@pytest.mark.parametrize("file", ["plain.jsonl", "archived.jsonl"])
def test_totals_that_were_stored_in_format_1_read_as_before(isolated_environment, tmp_path, monkeypatch, file):
    sample = SAMPLES / "ledgers/8bedb38"
    expected = costs_by_the_rules_of_format_1(sample / "plain.jsonl")
    assert expected["far", "small", ""]["cost_usd"] == 0.001
    assert expected["ana", "large", "t-7"]["cost_usd"] is None

    home = tmp_path / "restored"
    monkeypatch.setenv("CREWBUS_HOME", str(home))
    subprocess.run([PROGRAM, "--chief", "restore", sample / file], check=True, timeout=TIMEOUT_SECONDS)
    with Bus(home) as bus:
        assert stored_costs(bus) == expected
        bus.chief.ok("price", "set", "small", "--input=50", "--output=50")
        assert stored_costs(bus) == expected


def test_canceling_a_task_that_its_budget_has_stopped_withdraws_the_question(bus):
    task_id = bus.chief.add_task("A task")
    ana = bus.agent("ana")
    ana.claim(task_id)
    bus.chief.ok("budget", "set", "--task", task_id, "--tokens", "10")
    ana.ok("usage", "record", "--tokens-in", "10")
    wait_until(lambda: bus.escalations() and bus.task(task_id).get("over_budget"))

    bus.chief.ok("task", "cancel", task_id)
    wait_until(lambda: not bus.escalations())
    assert not bus.chief.ok("budget", "list")["budgets"]


def test_the_average_cost_leaves_out_accepted_tasks_whose_cost_is_unknown(bus):
    ana = bus.agent("ana")
    for cost in [3, None]:
        task_id = bus.chief.add_task("A task")
        fence = ana.claim(task_id)
        if cost:
            ana.ok("usage", "record", "--tokens-in", "10", "--usd", cost)
        ana.ok("task", "submit", task_id, "--fence", fence)
        bus.verify(task_id)

    wait_until(lambda: bus.chief.ok("cost", "--per-worker")["total"]["accepted"] == 2)
    assert bus.chief.ok("cost", "--per-worker")["total"]["per_accepted_usd"] == 3
