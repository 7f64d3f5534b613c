"""A failure that a retry does not repeat is excused only if the base has it too."""

from dataclasses import replace

import pytest

from sample_projects import PYTEST
from scripted_crew import ScriptedCrew

# The call that finds no mark leaves one and fails. The next call removes it and passes.
FAIL_EVERY_OTHER_TIME = "rmdir {mark} 2>/dev/null || {{ mkdir {mark}; exit 1; }}"
PYTHON_FAILING_EVERY_OTHER_TIME = """
    import os
    if not os.path.exists("{mark}"):
        os.mkdir("{mark}")
        raise TimeoutError
    os.rmdir("{mark}")
"""


def test_a_change_that_fails_half_the_time_is_never_merged_and_loosens_nothing(bus, repo):
    repo.commit({"code": "true\n"})
    crew = ScriptedCrew(bus, repo, "parallel_checks = 1", check="cat code | sh").start()
    code = FAIL_EVERY_OTHER_TIME.format(mark=crew.marks / "toggle")
    # Each attempt differs from the one before, and the later ones begin with a lucky run.
    task_id = crew.add_task(f"""
        echo '{code} #' $CREWBUS_ATTEMPT > code
        [ $CREWBUS_ATTEMPT = 1 ] || mkdir -p $MARKS/toggle
    """)

    for attempt in crew.wait_for_attempts(task_id, 4):
        assert "with this change the check fails now and then" in attempt["output"]
    assert bus.task(task_id)["state"] == "failed"
    assert bus.events("check_flaked") == []


def test_a_change_that_has_failed_every_run_is_not_merged_by_one_lucky_run_later(bus, repo):
    repo.commit({"code": "true\n"})
    crew = ScriptedCrew(bus, repo, check="cat code | sh").start()
    task_id = crew.add_task("""
        echo "rmdir $MARKS/lucky" > code
        [ $CREWBUS_ATTEMPT != 2 ] || mkdir $MARKS/lucky
    """)
    assert "with this change the check fails now and then" in crew.wait_for_attempts(task_id, 2)[1]["output"]


@pytest.fixture
def crew_with_flaky_half(bus, repo):
    """Its project's `half` fails on every other run, and its checks run one at a time."""
    flaky_body = PYTHON_FAILING_EVERY_OTHER_TIME.format(mark=repo.path.with_name("marks") / "half")
    code = PYTEST.files["calc.py"].replace("def half(a):\n", f"def half(a):{flaky_body}")
    return replace(PYTEST, files=PYTEST.files | {"calc.py": code}, settings="parallel_checks = 1").start_crew(bus, repo)


def test_a_test_that_is_flaky_on_the_base_too_is_excused_and_named(bus, crew_with_flaky_half):
    task = crew_with_flaky_half.run_task("echo Sums. > README.md")
    assert task["history"][0]["output"].startswith("flaky: ")
    assert "test_half" in str(bus.events("check_flaked"))


def test_one_flaky_test_does_not_excuse_another(bus, crew_with_flaky_half):
    crew = crew_with_flaky_half
    crew.run_task("echo Sums. > README.md")
    task_id = crew.add_task(f"""
        cat >> calc.py <<'END'
def add(a, b):
    if a == 0:
        return 0
{PYTHON_FAILING_EVERY_OTHER_TIME.format(mark=crew.marks / "add")}
    return a + b
END
        [ $CREWBUS_ATTEMPT != 1 ] || rmdir $MARKS/half || true
    """)
    (attempt,) = crew.wait_for_attempts(task_id)
    assert "with this change the check fails now and then" in attempt["output"]
    assert "test_add" not in str([event["tests"] for event in bus.events("check_flaked")])
