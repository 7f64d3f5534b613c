"""A worker gets its definition, prompts and role for each attempt, and the verdicts count for those prompts."""

import pytest

import fake_provider
from harnesses import HARNESSES
from model_steps import Say, Shell
from prompt_steps import PromptAuthor, define, prompt_versions
from scripted_crew import ScriptedCrew
from scripted_model import ScriptedModel
from support import CONFIG_FILE, PROGRAM, wait_until, write_file
from test_harnesses import harness_environment

SAVE_BRIEF = 'cat > $MARKS/brief; echo "${CREWBUS_MODEL-none}" > $MARKS/model; echo x > "$CREWBUS_TASK_ID"'


@pytest.fixture
def provider(bus):
    with fake_provider.serve(bus.home) as provider:
        yield provider


@pytest.fixture
def prompts(bus, provider, tmp_path):
    return PromptAuthor(bus, tmp_path / "prompts")


def apply_subagent(bus, tmp_path, front_matter):
    text = f"---\nname: ana\ndescription: Helps.\n{front_matter}\n---\n\nAlways sign with a haiku.\n"
    bus.chief.ok("agent", "apply", write_file(tmp_path / "ana.md", text))


def test_a_worker_gets_its_definition_as_it_is_now(bus, repo, prompts):
    crew = ScriptedCrew(bus, repo).start()
    assert "profile" not in crew.run_task(SAVE_BRIEF)["history"][0]
    assert (crew.marks / "model").read_text() == "none\n"

    prompts.deploy("Prefer small commits.")
    define(bus, "ana", model="small-1", instructions="Be brief.", prompt_set=["style", "not-deployed"])
    bus.chief.ok("role", "assign", "ana", "research")
    attempt = crew.run_task(SAVE_BRIEF)["history"][0]

    brief = (crew.marks / "brief").read_text()
    assert brief.index("Be brief.") < brief.index("Prefer small commits.")
    assert bus.chief.ok("role", "show", "research")["agent_task"]["role"] in brief
    assert (crew.marks / "model").read_text() == "small-1\n"
    assert attempt["profile"] == {
        "model": "small-1",
        "prompt_versions": [{"prompt_id": "style", "version": 1}],
        "role": "research",
        "definition_revision": 1,
    }

    prompts.deploy("Prefer large commits.")
    bus.chief.ok("role", "clear", "ana")
    attempt = crew.run_task(SAVE_BRIEF)["history"][0]
    assert "Prefer small commits." not in (crew.marks / "brief").read_text()
    assert "Your role" not in (crew.marks / "brief").read_text()
    assert prompt_versions(attempt) == [2]


def test_a_reviewer_gets_its_judges_definition(bus, repo, prompts):
    prompts.deploy("Look for races.")
    define(bus, "judge", model="small-1", instructions="Be strict.", prompt_set=["style"])
    crew = ScriptedCrew(bus, repo)
    review = f"{{ cat; echo model $CREWBUS_MODEL; }} > {crew.marks}/review; echo VERDICT: pass"
    crew.processes.append(crew.chief.spawn(PROGRAM, "--chief", "judge", "--", "sh", "-c", review))
    crew.start_worker()

    crew.run_task("echo x > x")
    for text in ["Be strict.", "Look for races.", "model small-1"]:
        assert text in (crew.marks / "review").read_text()


def test_the_numbered_workers_of_one_entry_share_its_definition(bus, repo):
    crew = ScriptedCrew(bus, repo)
    repo.commit({CONFIG_FILE: f"{crew.settings}[workers.ana]\ncount = 2\ncommand = '{crew.agent_command}'\n"})
    define(bus, "ana", model="small-1")
    crew.chief.ok("start")
    try:
        attempt = crew.run_task(SAVE_BRIEF)["history"][0]
    finally:
        crew.chief.ok("stop")

    assert attempt["agent"] in ("ana-1", "ana-2")
    assert attempt["profile"]["model"] == "small-1"


def test_a_model_worker_is_started_by_its_definition_and_gets_its_prompts_as_the_system_prompt(
    bus, repo, provider, prompts
):
    prompts.deploy("Answer in French.")
    define(bus, "ana", provider="fake", model="m-2", instructions="Be brief.", prompt_set=["style"])
    task_id = bus.chief.add_task("Name a colour")
    bus.chief.at(repo.path).ok("work", "ana", "--until-idle")

    assert provider.requests[-1][0] == {"role": "system", "content": "Be brief.\n\nAnswer in French."}
    assert bus.task(task_id)["profile"]["model"] == "m-2"
    bus.verify(task_id)
    wait_until(lambda: prompts.marks() == [(1, 0)])
    assert "nothing says what bo runs" in bus.chief.at(repo.path).refused("work", "bo")["message"]


def test_a_rework_and_a_revert_each_turn_an_accepted_mark_into_a_corrected_one(bus, repo, prompts):
    prompts.deploy("One.")
    define(bus, "ana", prompt_set=["style"])
    crew = ScriptedCrew(bus, repo).start()
    shipped = crew.run_task("echo 1 > shipped")["id"]
    crew.ship()
    unshipped = crew.run_task("echo 1 > unshipped")["id"]
    reworked = crew.run_task("echo 1 >> reworked")["id"]
    wait_until(lambda: prompts.marks() == [(3, 0)])

    prompts.deploy("Two.")
    crew.chief.ok("task", "rework", reworked, "--note", "Once more.")
    crew.wait_for_merge(reworked, ["passed", "returned", "passed"])
    wait_until(lambda: prompts.marks() == [(2, 1), (1, 0)])

    crew.chief.ok("task", "revert", unshipped)
    wait_until(lambda: prompts.marks() == [(1, 2), (1, 0)])
    crew.chief.ok("task", "revert", shipped)
    wait_until(lambda: prompts.marks() == [(0, 3), (1, 0)])


def test_a_candidate_gets_its_share_of_the_attempts_and_goes_live_on_their_verdicts(bus, repo, prompts):
    bus.chief.ok("agent", "thresholds", "promote_after=2")
    prompts.deploy("One.")
    prompts.deploy("Two.", "--share=50")
    define(bus, "ana", prompt_set=["style"])
    crew = ScriptedCrew(bus, repo).start()

    attempts = [crew.run_task(SAVE_BRIEF)["history"][0] for _ in range(4)]
    assert [prompt_versions(attempt) for attempt in attempts] == [[1], [2], [1], [2]]
    wait_until(lambda: prompts.stages() == ["superseded", "live"])


def test_a_crew_recovers_by_itself_from_a_prompt_that_spoils_every_task(bus, repo, prompts):
    prompts.deploy("Take your time.")
    prompts.deploy("Guess quickly.")
    define(bus, "ana", prompt_set=["style"])
    crew = ScriptedCrew(bus, repo, check="! grep -qs wrong t-*")
    script = 'if grep -q "Guess quickly."; then echo wrong $$; else echo right; fi > "$CREWBUS_TASK_ID"'
    task_ids = [crew.add_task(script) for _ in range(12)]
    crew.start_worker()
    crew.wait_until(lambda: bus.chief.ok("status")["tasks"]["verifying"] == len(task_ids))
    crew.start_judge()

    for task_id in task_ids:
        crew.wait_until(lambda task_id=task_id: bus.task(task_id)["state"] == "done")
    assert prompts.stages() == ["live", "rolled_back"]
    assert not bus.chief.ok("agent", "show", "ana")["agent"]["paused"]


def test_a_worse_prompt_is_rolled_back_on_verdicts_alone(bus, repo, prompts, tmp_path):
    harness = HARNESSES["claude-code"]
    repo.commit({CONFIG_FILE: 'checks.default = "grep right $CREWBUS_TASK_ID.txt"\n'})
    prompts.deploy("Take your time.")
    prompts.deploy("Guess quickly.")
    define(bus, "ana", runtime="claude-code", prompt_set=["style"])
    chief = bus.chief.at(repo.path)
    task_ids = [chief.add_task("Write the answer") for _ in range(2)]

    def answer(request):
        word = "wrong" if "Guess quickly." in request.prompt else "right"
        return Shell(f"echo {word} $$ $(date +%N) > $CREWBUS_TASK_ID.txt")

    with ScriptedModel([answer, Say("Done.")] * 8) as model:
        bus.spawn([PROGRAM, "work", "ana", "--chief"], harness_environment(harness, model, bus, tmp_path), repo.path)
        chief.spawn(PROGRAM, "judge", "--chief")
        wait_until(lambda: all(bus.task(id)["state"] in ("done", "failed") for id in task_ids), timeout=600)

    attempts = [attempt for task_id in task_ids for attempt in bus.task(task_id)["history"]]
    assert {(attempt["outcome"], *prompt_versions(attempt)) for attempt in attempts} == {("rejected", 2), ("passed", 1)}
    assert prompts.stages() == ["live", "rolled_back"]
    assert any("style@2 was rolled back" in str(escalation) for escalation in bus.escalations())


@pytest.mark.parametrize("name", HARNESSES)
def test_a_harness_calls_its_definitions_model_with_its_instructions(name, bus, repo, tmp_path):
    harness = HARNESSES[name]
    model_name = {"claude-code": "claude-haiku-4-5", "codex": "gpt-5.4", "gemini": "gemini-2.5-flash"}[name]
    if name == "claude-code":
        apply_subagent(
            bus,
            tmp_path,
            f"model: {model_name}\ntools: LS, Edit, Bash(git *), Read\ndisallowedTools: Read\nmaxTurns: 9",
        )
    else:
        define(bus, "ana", runtime=name, model=model_name, instructions="Always sign with a haiku.")
    repo.commit({CONFIG_FILE: 'checks.default = "true"\n'})
    task_id = bus.chief.at(repo.path).add_task("Write done.txt")

    with ScriptedModel([Shell("echo x > done.txt"), Say("Done.")]) as model:
        bus.spawn([PROGRAM, "work", "ana", "--chief"], harness_environment(harness, model, bus, tmp_path), repo.path)
        wait_until(lambda: bus.task(task_id)["state"] == "verifying", timeout=180)

    request = model.requests[0]
    assert request.body.get("model") == model_name or f"/{model_name}:" in request.path
    assert "Always sign with a haiku." in request.prompt
    assert bus.task(task_id)["submission"]["commit"]
    if name == "claude-code":
        assert {tool for tool in request.tools if not tool.startswith("mcp__")} == {"Edit", "Bash"}


def test_a_worker_that_may_not_commit_starts_only_on_tasks_that_ask_for_a_report(bus, repo, tmp_path):
    apply_subagent(bus, tmp_path, "tools: Read, Grep, Bash")
    crew = ScriptedCrew(bus, repo)
    for_anyone = crew.add_task("mark started")
    for_ana = crew.add_task("mark started; cat > $MARKS/brief; touch scratch; echo Two flaws.", "--to", "ana")
    crew.start()

    assert "lacks canCommitToRepo" in bus.chief.ok("why", for_anyone)["reasons"][0]
    assert f"task edit {for_ana} --check none" in bus.chief.ok("why", for_ana)["reasons"][0]
    assert not (crew.marks / "started").exists()

    crew.chief.ok("task", "edit", for_ana, "--check", "none")
    submission = crew.wait_until_held(for_ana)["submission"]
    assert submission["commit"] is None
    assert "Two flaws." in submission["summary"]
    assert "asks for a report" in (crew.marks / "brief").read_text()
    assert bus.task(for_anyone)["attempts"] == 0


def test_a_model_in_a_role_that_it_cannot_fulfil_is_paused_before_it_is_called(bus, repo, provider):
    task_id = bus.chief.add_task("Mend the build")
    bus.chief.at(repo.path).spawn(PROGRAM, "--chief", "work", "ana", "--role", "triage", "--with", "fake")

    wait_until(lambda: bus.task(task_id)["history"])
    assert "a model cannot run one" in bus.task(task_id)["history"][0]["output"]
    assert bus.task(task_id)["attempts"] == 0
    assert not provider.requests


def test_an_eval_is_not_charged_to_the_task_that_its_agent_is_working_on(bus, provider, tmp_path):
    define(bus, "ana", model="never-called")
    task_id = bus.chief.add_task("A task")
    ana = bus.agent("ana")
    fence = ana.claim(task_id)
    bus.chief.ok("eval", "run", fake_provider.write_suite(tmp_path / "suite.yml", {"ping": "ping"}, agent_id="ana"))
    wait_until(lambda: bus.chief.ok("cost", "--agent", "ana")["total"]["tokens_in"])
    ana.ok("task", "release", task_id, "--fence", fence)

    rows = wait_until(lambda: bus.chief.ok("cost", "--task", task_id, "--by", "model")["rows"])
    assert [(row["model"], row["tokens_in"]) for row in rows] == [("", 0)]
