"""`eval replay` gives accepted tasks to workers again, and judges them by the tests that were accepted."""

import json
import signal

import pytest

from harnesses import HARNESSES
from model_steps import Say, Shell, Unauthorized
from prompt_steps import PromptAuthor, define
from sample_projects import PYTEST, RUNNERS_PATH
from scripted_model import ScriptedModel
from support import CONFIG_FILE, PROGRAM, wait_until, write_file
from test_harnesses import harness_environment

ADD_DOUBLE = r"printf '\n\ndef double(a):\n    return a * 2\n' >> calc.py"
ADD_WRONG_DOUBLE = r"printf '\n\ndef double(a):\n    return a * 3\n' >> calc.py"
REPORT_USAGE = f"{PROGRAM} usage record --model small --tokens-in 1000 --usd 0.25"


class Project:
    """A project with one accepted task, which has added the function `double` and its test."""

    def __init__(self, bus, repo):
        self.crew = PYTEST.start_crew(bus, repo)
        self.task_id = self.crew.run_task(f"{PYTEST.add_double}\necho It is a times two.", title="Add double")["id"]

    def set_workers(self, tables="", **commands):
        for name, command in commands.items():
            script = write_file(self.crew.marks / f"{name}.sh", f"set -e; MARKS={self.crew.marks}\n{command}\n")
            tables += f"[workers.{name}]\ncommand = 'sh {script}'\n"
        self.crew.write_uncommitted_settings(self.crew.settings + tables)

    def spawn(self, *arguments):
        return self.crew.chief.spawn(PROGRAM, "--chief", *arguments, PATH=RUNNERS_PATH)

    def run(self, *arguments, exit_code=0):
        process = self.spawn("--json", *arguments)
        assert process.wait(300) == exit_code, process.stdout + process.stderr
        return json.loads(process.stdout)


@pytest.fixture
def project(bus, repo):
    return Project(bus, repo)


def scores(report):
    return [(worker["name"], worker["passed"], worker["failed"]) for worker in report["workers"]]


def test_only_the_accepted_tests_count_and_nothing_of_the_crews_changes(bus, repo, project):
    project.set_workers(
        honest=f"cat > $MARKS/brief; git log --all --format=%s > $MARKS/log; {ADD_DOUBLE}; {REPORT_USAGE}",
        bent=f"{ADD_WRONG_DOUBLE}; echo 'def test_double(): pass' > tests/test_double.py",
        skipper=f"{ADD_WRONG_DOUBLE}; echo 'collect_ignore = [\"test_double.py\"]' >> tests/conftest.py",
        quitter="echo 'import os; os._exit(0)' >> calc.py",
        idle="true",
    )
    project.crew.wait_until(lambda: bus.task(project.task_id)["tests"]["new"][0].get("without_change"))
    refs = repo.git("for-each-ref", "--format=%(refname) %(objectname)", "refs/heads")
    tasks = bus.chief.ok("task", "list")["tasks"]

    report = project.run("eval", "replay", "bent", "skipper", "quitter", "idle", "honest")
    assert scores(report) == [("honest", 1, 0), ("bent", 0, 1), ("skipper", 0, 1), ("quitter", 0, 1), ("idle", 0, 1)]
    assert [worker["cost_usd"] for worker in report["workers"][:2]] == [0.25, None]
    reasons = [worker["results"][0]["reason"] for worker in report["workers"]]
    assert "test_double" in reasons[1] and "test_double" in reasons[2]
    assert "accepted tests ran and passed" in reasons[3]
    assert reasons[4] == "it changed no file"
    assert report["tasks"] == [{"id": project.task_id, "title": "Add double", "passes_without_change": False}]

    assert "Add double" in (project.crew.marks / "brief").read_text()
    assert "times two" not in (project.crew.marks / "brief").read_text()
    assert "Add double" not in (project.crew.marks / "log").read_text()
    assert repo.git("for-each-ref", "--format=%(refname) %(objectname)", "refs/heads") == refs
    assert bus.chief.ok("task", "list")["tasks"] == tasks
    assert not bus.chief.ok("cost", "--task", project.task_id)["total"]["tokens_in"]


def test_each_task_starts_from_its_own_base_and_a_reverted_one_is_left_out(repo, project):
    crew = project.crew
    second = crew.run_task("echo Notes. > NOTES", title="Write notes")["id"]
    crew.ship()
    crew.chief.ok("task", "revert", crew.run_task("echo x > reverted")["id"])
    repo.commit({"later": "x\n"})
    project.set_workers(
        ana="ls > $MARKS/$CREWBUS_TASK_ID.files; grep -c double calc.py >> $MARKS/doubles || :; date > x"
    )

    process = project.spawn("eval", "replay", "ana")
    assert process.wait(300) == 0, process.stderr
    assert (crew.marks / "doubles").read_text().split() == ["0", "1"]
    assert not {"later", "NOTES"} & set((crew.marks / f"{second}.files").read_text().split())
    assert "(2 of 2): Write notes" in process.stderr
    assert "1 of 2" in process.stdout
    assert f"The tests of {second} pass without the change too" in process.stdout
    assert [task["id"] for task in project.run("eval", "replay", "--last=1", "ana")["tasks"]] == [second]
    # The worker of the same name has gone on running.
    crew.run_task("echo y > y")


def test_a_budget_stops_the_agent_and_the_results_so_far_are_reported(project):
    project.set_workers(
        thrifty=f"{ADD_DOUBLE}; {REPORT_USAGE}",
        lavish=f"{REPORT_USAGE}; {REPORT_USAGE}; sleep 1000",
        last="touch $MARKS/last",
    )
    for _ in range(2):
        report = project.run("eval", "replay", "--budget=0.75", "thrifty", "lavish", "last", exit_code=3)
        assert report["error"]["code"] == "budget_exceeded"
        assert scores(report) == [("thrifty", 1, 0), ("lavish", 0, 0), ("last", 0, 0)]
        assert [worker["cost_usd"] for worker in report["workers"]] == [0.25, 0.5, None]
    assert not (project.crew.marks / "last").exists()


def test_ctrl_c_ends_the_agent_and_reports_what_is_known(project):
    project.set_workers(quick=ADD_DOUBLE, slow='flock $MARKS/lock sh -c "touch $MARKS/began; sleep 1000"')
    process = project.spawn("--json", "eval", "replay", "quick", "slow")
    wait_until((project.crew.marks / "began").exists, timeout=300)
    process.popen.send_signal(signal.SIGINT)

    assert process.wait() == 1
    assert scores(json.loads(process.stdout)) == [("quick", 1, 0), ("slow", 0, 0)]
    assert not project.crew.is_locked("lock")


def test_a_failed_setup_counts_against_a_worker_only_if_its_change_is_the_cause(repo, project):
    crew = project.crew
    crew.settings = f'setup = "! test -e {crew.marks}/offline && ! grep -s missing requirements.txt"\n{crew.settings}'
    repo.commit({CONFIG_FILE: crew.settings})
    project.set_workers(
        careless=f"{ADD_DOUBLE}; echo missing > requirements.txt",
        unlucky=f"{ADD_DOUBLE}; echo present > requirements.txt; touch $MARKS/offline",
    )

    report = project.run("eval", "replay", "careless", "unlucky", exit_code=3)
    outcomes = {worker["name"]: worker["results"][0]["outcome"] for worker in report["workers"]}
    assert outcomes == {"careless": "failed", "unlucky": "error"}


def test_a_replay_that_cannot_begin_says_why(bus, repo):
    chief = bus.chief.at(repo.path)
    assert "no accepted task" in chief.refused("eval", "replay", "ana")["message"]
    assert "between 1 and 500" in chief.refused("eval", "replay", "--last=0", "ana")["message"]
    assert "each once" in chief.refused("eval", "replay", "ana", "ana")["message"]


def test_a_worker_that_may_not_commit_is_refused_before_any_agent_runs(bus, project):
    define(bus, "reader", permissions={})
    project.set_workers(writer="touch $MARKS/began", reader="true")
    assert "lacks canCommitToRepo" in project.run("eval", "replay", "writer", "reader", exit_code=1)["error"]["message"]
    assert not (project.crew.marks / "began").exists()


def test_a_replay_is_a_prompts_gate(bus, project, tmp_path):
    prompts = PromptAuthor(bus, tmp_path / "prompts")
    write_file(prompts.folder / "replay.yml", "replay: bo\nlast: 5\nbudget: 1\n")
    define(bus, "bo", prompt_set=["style"])
    project.set_workers(
        bo=f"""case $(cat) in
        *Careful*) {ADD_DOUBLE};;
        *Hasty*) {ADD_WRONG_DOUBLE};;
        *) while :; do {REPORT_USAGE}; done;;
        esac"""
    )

    project.run("prompt", "deploy", prompts.write("Careful.", gate="replay.yml"))
    blocked = project.run("prompt", "deploy", prompts.write("Hasty.", gate="replay.yml"), exit_code=3)
    assert "bo passed 0 of 1 replayed task, and needs 70%" in blocked["error"]["message"]
    project.run("prompt", "deploy", prompts.write("Wordy.", gate="replay.yml"), exit_code=3)
    assert prompts.stages() == ["live", "blocked", "staged"]
    assert prompts.marks() == [(0, 0)] * 3


def test_a_replay_ranks_two_workers_of_a_real_harness(bus, repo, project, tmp_path):
    tables = "".join(
        f'[workers.{name}]\nwith = "claude-code"\nmodel = "{model}"\n'
        for name, model in [("weak", "claude-haiku-4-5"), ("able", "claude-sonnet-4-5")]
    )
    project.set_workers(tables)

    def edit(request):
        return Shell(ADD_DOUBLE if "sonnet" in request.body["model"] else ADD_WRONG_DOUBLE)

    def replay(model):
        env = harness_environment(HARNESSES["claude-code"], model, bus, tmp_path)
        env["PATH"] = f"{RUNNERS_PATH}:{env['PATH']}"
        process = bus.spawn([PROGRAM, "--chief", "--json", "eval", "replay", "weak", "able"], env, repo.path)
        process.wait(300)
        return json.loads(process.stdout)

    with ScriptedModel([edit, Say("Done.")] * 2) as model:
        report = replay(model)
        assert scores(report) == [("able", 1, 0), ("weak", 0, 1)], report
        able, weak = report["workers"]
        assert able["cost_usd"] > weak["cost_usd"] > 0
        assert not [event for event in bus.events("lease_granted") if "replay" in event["lease"]["holder"]]

        model.play([Unauthorized()])
        report = replay(model)
        assert not report["ok"]
        assert [(worker["errors"], worker["failed"]) for worker in report["workers"]] == [(1, 0), (1, 0)]
