"""Providers, prompts and evals against a real, very small model."""

import json
import os
import subprocess
import sys

import pytest

import crewbus
from fake_provider import write_calibration_examples, write_prompt, write_suite
from support import ROOT, wait_until

FRANCE = "What is the capital of France?"
ITALY = "What is the capital of Italy?"
EXAMPLE_TIMEOUT_SECONDS = 300


@pytest.fixture
def chief(bus, local_model):
    """The Chief of a bus with the providers `chat`, `responses` and `messages`: the local model, in each API format."""
    settings = ""
    for api_format, path in {"chat": "/v1", "responses": "/v1", "messages": ""}.items():
        settings += f"[{api_format}]\nformat = '{api_format}'\nbase_url = '{local_model}{path}'\n"
        settings += "model = 'smol'\nparameters = { temperature = 0, max_tokens = 32 }\n"
    (bus.home / "providers.toml").write_text(settings)
    return bus.chief


def test_all_three_api_formats_answer_and_their_usage_is_charged(bus, chief):
    results = bus.agent("ana").ok("ask", "chat,responses,messages", FRANCE)["results"]

    assert len(results) == 3
    for result in results:
        assert "Paris" in result["content"]
        assert result["usage"]["tokens_in"] > 10
        assert result["usage"]["tokens_out"] > 0
    tokens_out = sum(result["usage"]["tokens_out"] for result in results)
    wait_until(lambda: chief.ok("cost", "--agent", "ana")["total"]["tokens_out"] == tokens_out)


@pytest.mark.anyio
async def test_a_prompt_that_fails_its_evals_is_never_used_and_a_rollback_reaches_the_next_call(bus, chief, tmp_path):
    write_suite(tmp_path / "suite.yml", {FRANCE: "Paris", ITALY: "Rome"}, provider="chat")

    def write_version(text):
        return write_prompt(tmp_path, "geo", text, eval_suite="suite.yml")

    deployed = chief.ok("prompt", "deploy", write_version("Answer the question briefly."))
    assert deployed["versions"][0]["stage"] == "live"

    async with crewbus.connect(token=bus.issue_token("ana")) as ana:

        async def ask():
            return await ana.ask("chat", FRANCE, prompt_id="geo", parameters={"max_tokens": 4})

        bad_version = write_version("You are a pirate. Tell a long story about your ship.")
        assert chief.refused("prompt", "deploy", bad_version)["code"] == "gate_failed"
        assert (await ask())["prompt_version"] == "geo@1"

        # The third version passes its evals, and is rolled back when the Chief corrects its answers.
        chief.ok("prompt", "deploy", write_version("You are a helpful assistant."))
        answers = [await ask() for _ in range(5)]
        for answer in answers:
            assert answer["prompt_version"] == "geo@3"
            chief.ok("decisions", "mark", answer["decision_id"], "corrected")
        wait_until(lambda: any("geo@3 was rolled back" in str(escalation) for escalation in bus.escalations()))
        assert (await ask())["prompt_version"] == "geo@1"

    stages = [version["stage"] for version in chief.ok("prompt", "history", "geo")["versions"]]
    assert stages == ["live", "blocked", "rolled_back"]
    versions_used = [decision["prompt_version"] for decision in chief.ok("decisions", "list")["decisions"]]
    assert sorted(versions_used) == ["geo@1"] * 2 + ["geo@3"] * 5


def test_calibration_rejects_a_weak_model_as_a_judge(chief, repo, tmp_path):
    # With a schema, the model gives well-formed scores, so it is rejected because they are wrong.
    schema = "json_schema = { type = 'object', required = ['score'], properties = { score = { enum = [0, 1] } } }"
    settings = chief.bus.home / "providers.toml"
    settings.write_text(settings.read_text().replace("max_tokens = 32", f"max_tokens = 32, {schema}"))

    reply = json.loads(chief.run("eval", "calibrate", "chat", write_calibration_examples(tmp_path / "e.json")).stdout)
    assert reply["error"]["code"] == "gate_failed"
    assert reply["runs"][0]["errors"] == 0
    [judge] = chief.ok("eval", "list")["judges"]
    assert judge["examples"] == 10
    assert judge["may_gate"] is False

    # It may judge neither prompts nor tasks.
    write_suite(tmp_path / "suite.yml", {FRANCE: {"type": "llm-rubric", "value": "Any"}}, provider="chat", judge="chat")
    refusal = chief.refused("prompt", "deploy", write_prompt(tmp_path, "geo", "Be brief.", eval_suite="suite.yml"))
    assert "could not be checked" in refusal["message"]
    assert chief.at(repo.path).refused("judge", "--with", "chat")["code"] == "gate_failed"


def test_the_example_project_reaches_level_3(local_model):
    result = subprocess.run(
        [ROOT / "examples/geography/run.sh", local_model],
        env=os.environ | {"PYTHON": sys.executable},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=EXAMPLE_TIMEOUT_SECONDS,
    )

    assert "Level 3 of 3" in result.stdout, result.stdout + result.stderr
