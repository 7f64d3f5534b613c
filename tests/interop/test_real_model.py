"""Providers, prompts and evals against a real, very small model."""

import json
import os
import subprocess
import sys

import pytest

import crewbus
from support import ROOT, until
from vendor import write_examples, write_prompt, write_suite

FRANCE, ITALY = "What is the capital of France?", "What is the capital of Italy?"


@pytest.fixture
def chief(bus, local_model):
    settings = "model = 'smol'\nparameters = { temperature = 0, max_tokens = 32 }\n"
    tables = [("chat", "/v1"), ("responses", "/v1"), ("messages", "")]
    text = "".join(
        f"[{name}]\nformat = '{name}'\nbase_url = '{local_model}{path}'\n{settings}" for name, path in tables
    )
    (bus.home / "providers.toml").write_text(text)
    return bus.chief


def test_all_three_formats_answer_with_usage_that_is_charged(bus, chief):
    results = bus.agent("ana").ok("ask", "chat,responses,messages", FRANCE)["results"]
    assert len(results) == 3
    for one in results:
        assert "Paris" in one["content"] and one["usage"]["tokens_in"] > 10 and one["usage"]["tokens_out"] > 0
    spent = sum(one["usage"]["tokens_out"] for one in results)
    until(lambda: chief.ok("cost", "--agent", "ana")["total"]["tokens_out"] == spent)


@pytest.mark.anyio
async def test_a_bad_prompt_never_serves_and_row_20_a_rollback_reaches_the_next_call(bus, chief, tmp_path):
    write_suite(tmp_path / "suite.yml", {FRANCE: "Paris", ITALY: "Rome"}, provider="chat")

    def version(text):
        return write_prompt(tmp_path, "geo", text, eval_suite="suite.yml")

    assert chief.ok("prompt", "deploy", version("Answer the question briefly."))["versions"][0]["stage"] == "live"
    async with crewbus.connect(token=bus.issue("ana")) as ana:

        async def ask():
            return await ana.ask("chat", FRANCE, prompt_id="geo", parameters={"max_tokens": 4})

        bad = version("You are a pirate. Tell a long story about your ship.")
        assert chief.refused("prompt", "deploy", bad)["code"] == "gate_failed"
        assert (await ask())["prompt_version"] == "geo@1"
        chief.ok("prompt", "deploy", version("You are a helpful assistant."))
        for answer in [await ask() for _ in range(5)]:
            assert answer["prompt_version"] == "geo@3"
            chief.ok("decisions", "mark", answer["decision_id"], "corrected")
        until(lambda: any("geo@3 was rolled back" in str(question) for question in bus.questions()))
        assert (await ask())["prompt_version"] == "geo@1"
    stages = [one["stage"] for one in chief.ok("prompt", "history", "geo")["versions"]]
    assert stages == ["live", "blocked", "rolled_back"]
    used = [decision["prompt_version"] for decision in chief.ok("decisions", "list")["decisions"]]
    assert sorted(used) == ["geo@1"] * 2 + ["geo@3"] * 5


def test_calibration_rejects_it_as_a_judge(chief, repo, tmp_path):
    # Held to a schema, it gives real scores, so it is rejected for its opinions and not for their form.
    schema = "json_schema = { type = 'object', required = ['score'], properties = { score = { enum = [0, 1] } } }"
    settings = chief.bus.home / "providers.toml"
    settings.write_text(settings.read_text().replace("max_tokens = 32", f"max_tokens = 32, {schema}"))
    done = json.loads(chief.run("eval", "calibrate", "chat", write_examples(tmp_path / "e.json")).stdout)
    assert (done["error"]["code"], done["runs"][0]["errors"]) == ("gate_failed", 0)
    assert [(one["examples"], one["may_gate"]) for one in chief.ok("eval", "list")["judges"]] == [(10, False)]
    write_suite(tmp_path / "suite.yml", {FRANCE: {"type": "llm-rubric", "value": "Any"}}, provider="chat", judge="chat")
    refusal = chief.refused("prompt", "deploy", write_prompt(tmp_path, "geo", "Be brief.", eval_suite="suite.yml"))
    assert "could not be checked" in refusal["message"]
    assert chief.at(repo.path).refused("judge", "--with", "chat")["code"] == "gate_failed"


def test_the_example_project_reaches_level_3(local_model):
    command, env = [ROOT / "examples/geography/run.sh", local_model], os.environ | {"PYTHON": sys.executable}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=300, stdin=subprocess.DEVNULL)
    assert "Level 3 of 3" in done.stdout, done.stdout + done.stderr
