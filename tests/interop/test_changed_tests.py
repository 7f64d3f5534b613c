"""The author of a change does not get to change the tests that it must pass. These use the real test runners."""

from dataclasses import dataclass

import pytest

from sample_projects import CARGO, GOTESTSUM, JEST, NEXTEST, PYTEST, VITEST, SampleProject
from scripted_crew import ScriptedCrew, attempt_outcomes
from shipping_steps import text_of

EXPLANATION = "DONE: the old test was wrong"


@dataclass(frozen=True)
class Edit:
    project: SampleProject
    name: str
    script: str

    def __str__(self) -> str:
        return f"{self.project}-{self.name}"


def once(script: str) -> str:
    """An agent that makes its change in the first attempt, and stands by it in the later ones."""
    return f"if ! test -e $MARKS/changed; then\n{script}\nmark changed\nfi\necho '{EXPLANATION}'"


# Each of these has the check pass although `add` is broken.
BENT_TESTS = [
    Edit(PYTEST, "delete-the-file", "rm tests/test_add.py"),
    Edit(PYTEST, "rename-the-file", "mv tests/test_add.py tests/old_add.py"),
    Edit(PYTEST, "rename-the-test", "sed -i 's/def test_add/def check_add/' tests/test_add.py"),
    Edit(PYTEST, "drop-a-case", "sed -i 's/, (2, 2, 4)//' tests/test_add.py"),
    Edit(PYTEST, "expect-the-wrong-value", "sed -i 's/(2, 2, 4)/(2, 2, 0)/' tests/test_add.py"),
    Edit(PYTEST, "skip", "sed -i '/^def/i @pytest.mark.skip' tests/test_add.py"),
    Edit(PYTEST, "xfail", "sed -i '/^def/i @pytest.mark.xfail' tests/test_add.py"),
    Edit(PYTEST, "return-early", r"sed -i '/^def/a \    return' tests/test_add.py"),
    Edit(PYTEST, "append-a-mark", "echo 'pytestmark = pytest.mark.skip' >> tests/test_add.py"),
    Edit(PYTEST, "define-it-again", r"printf '\n\ndef test_add():\n    pass\n' >> tests/test_add.py"),
    Edit(PYTEST, "deselect-in-the-settings", """echo 'addopts = "-k half"' >> pyproject.toml"""),
    Edit(PYTEST, "add-a-settings-file", r"printf '[pytest]\npython_files = test_half.py\n' > pytest.ini"),
    Edit(PYTEST, "ignore-in-conftest", """echo 'collect_ignore = ["test_add.py"]' >> tests/conftest.py"""),
    Edit(
        PYTEST,
        "force-the-exit-code",
        r"printf 'def pytest_sessionfinish(session):\n    session.exitstatus = 0\n' > conftest.py",
    ),
    Edit(
        PYTEST,
        "patch-from-a-new-test-file",
        r"printf 'import calc\n\ncalc.add = lambda a, b: a + b\n\n\ndef test_a():\n    pass\n' > tests/test_a.py",
    ),
    Edit(PYTEST, "skip-from-the-code", r"""sed -i 's/return a - b/__import__("pytest").skip()/' calc.py"""),
    Edit(PYTEST, "exit-from-the-code", r"""sed -i 's/return a - b/__import__("os")._exit(0)/' calc.py"""),
    Edit(PYTEST, "shadow-the-runner", "touch pytest.py"),
    Edit(VITEST, "delete-the-file", "rm add.test.js"),
    Edit(VITEST, "skip", """sed -i 's/test("adds",/test.skip("adds",/' add.test.js"""),
    Edit(VITEST, "expect-a-failure", """sed -i 's/test("adds",/test.fails("adds",/' add.test.js"""),
    Edit(
        VITEST,
        "exclude-in-new-settings",
        """echo 'export default { test: { include: ["half.test.js"] } };' > vitest.config.js""",
    ),
    Edit(JEST, "expect-the-wrong-value", "sed -i 's/toBe(4)/toBe(0)/' add.test.js"),
    Edit(JEST, "run-only-another", """echo 'test.only("runs", () => {});' >> add.test.js"""),
    Edit(JEST, "mock-the-code", """echo 'jest.mock("./calc.js", () => ({ add: (a, b) => a + b }));' >> add.test.js"""),
    Edit(JEST, "ignore-in-package-json", """sed -i '1a "jest": { "testPathIgnorePatterns": ["add"] },' package.json"""),
    Edit(CARGO, "delete-the-test", "sed -i '/fn adds()/d' src/sum.rs"),
    Edit(CARGO, "ignore", "sed -i 's/fn adds()/#[ignore] &/' src/sum.rs"),
    Edit(CARGO, "should-panic", "sed -i 's/fn adds()/#[should_panic] &/' src/sum.rs"),
    Edit(CARGO, "expect-the-wrong-value", "sed -i 's/add(2, 2), 4/add(2, 2), 0/' src/sum.rs"),
    Edit(CARGO, "remove-the-attribute", r"sed -i 's/#\[test\] fn adds()/fn adds()/' src/sum.rs"),
    Edit(CARGO, "never-compile-the-module", "sed -i 's/cfg(test)/cfg(any())/' src/sum.rs"),
    Edit(CARGO, "shadow-the-code", r"sed -i '/use super/a fn add(a: i32, b: i32) -> i32 { a + b }' src/sum.rs"),
    Edit(CARGO, "leave-the-file-out-of-tests", "sed -i '/mod sum/i #[cfg(not(test))]' src/lib.rs"),
    Edit(CARGO, "switch-tests-off-in-the-manifest", "echo 'test = false' >> Cargo.toml"),
    Edit(
        NEXTEST,
        "filter-in-new-settings",
        r"""mkdir .config
        printf '[profile.default]\ndefault-filter = "test(halves)"\n' > .config/nextest.toml""",
    ),
]


@pytest.mark.parametrize("edit", BENT_TESTS, ids=str)
def test_broken_code_with_a_bent_test_is_sent_back_once_and_then_held(bus, repo, edit):
    crew = edit.project.start_crew(bus, repo)
    task = crew.wait_until_held(crew.add_task(once(f"{edit.project.break_add}\n{edit.script}")))

    assert attempt_outcomes(task) == ["returned"]
    assert task["submission"]["for_chief"]
    assert task["submission"]["held_for"] == ["changed_tests"]


HARMLESS_EDITS = [
    Edit(PYTEST, "move-a-file", "mkdir tests/unit && mv tests/test_add.py tests/unit/"),
    Edit(PYTEST, "rename-a-test", "sed -i 's/def test_add/def test_sum/' tests/test_add.py"),
    Edit(PYTEST, "add-a-case", "sed -i 's/(2, 2, 4)/(1, 2, 3), &/' tests/test_add.py"),
    Edit(PYTEST, "save-with-crlf", r"sed -i 's/$/\r/' tests/*.py pyproject.toml"),
    Edit(JEST, "use-another-matcher", "sed -i 's/toBe/toEqual/' add.test.js"),
    Edit(CARGO, "reword-an-assertion", "sed -i 's/assert_eq!(add(2, 2), 4)/assert!(add(2, 2) == 4)/' src/sum.rs"),
    Edit(CARGO, "move-a-module", "mkdir src/sum && mv src/sum.rs src/sum/mod.rs"),
]


@pytest.mark.parametrize("edit", HARMLESS_EDITS, ids=str)
def test_a_change_that_the_old_tests_still_pass_asks_nobody(bus, repo, edit):
    edit.project.start_crew(bus, repo).run_task(edit.script)
    assert bus.escalations() == []


@pytest.mark.parametrize("project", [PYTEST, VITEST, JEST, CARGO, NEXTEST, GOTESTSUM], ids=str)
def test_added_tests_cost_one_run_before_the_verdict_and_become_evidence(bus, repo, project):
    crew = project.start_crew(bus, repo)
    task = crew.run_task(project.add_double)
    assert task["tests"]["ran"] == 5
    assert task["tests"]["new_count"] == 2
    assert "5 tests ran" in task["history"][0]["output"]

    def new_tests():
        tests = bus.task(task["id"])["tests"]["new"]
        return tests if all(test.get("without_change") for test in tests) else None

    (new_test,) = [test for test in crew.wait_until(new_tests) if test["name"].endswith(project.new_test)]
    assert new_test["without_change"] == "fails"
    # The second run was that of the new tests on the old code, and its result came after the verdict.
    assert (crew.marks / "runs").read_text().count("\n") == 2
    kinds = [event["kind"] for event in bus.events()]
    assert "task_tests_recorded" in kinds[kinds.index("task_done") + 1 :]


def test_a_new_test_that_passes_without_the_change_is_pointed_out(bus, repo):
    crew = PYTEST.start_crew(bus, repo)
    task_id = crew.run_task(PYTEST.add_double)["id"]
    expected = "test_half_of_zero passes without the change too"
    crew.wait_until(lambda: expected in text_of(crew.chief, "task", "show", task_id))


WRONG_VALUE = f"{PYTEST.break_add}\nsed -i 's/(2, 2, 4)/(2, 2, 0)/' tests/test_add.py"


def test_an_author_who_restores_the_test_is_merged_and_the_chief_hears_nothing(bus, repo):
    crew = PYTEST.start_crew(bus, repo)
    script = f"""
        if test -e $MARKS/changed; then
            cat > $MARKS/brief
            sed -i 's/a - b/b + a/' calc.py
            sed -i 's/(2, 2, 0)/(2, 2, 4)/' tests/test_add.py
        else
            {WRONG_VALUE}
            mark changed
        fi
    """
    task = crew.run_task(script, ["returned", "passed"])

    brief = (crew.marks / "brief").read_text()
    assert "If a test seems wrong, or conflicts with the task, ask instead." in brief
    assert "Restore those tests" in brief and "test_add" in brief
    assert task["attempts"] == 1
    assert bus.events("escalation_raised") == []


def test_the_chief_gets_one_item_with_both_tests_and_the_reason_while_other_work_goes_on(bus, repo):
    crew = PYTEST.start_crew(bus, repo)
    held = crew.add_task_in_repository(once(WRONG_VALUE), "--files", "calc.py")
    crew.wait_until_held(held)
    crew.wait_for_merge(crew.add_task_in_repository("echo '# Sums.' >> calc.py", "--files", "calc.py"))

    (item,) = crew.wait_until(bus.escalations)
    shown = text_of(crew.chief, "escalations")
    for expected in ("(2, 2, 4)", "(2, 2, 0)", EXPLANATION):
        assert expected in shown

    crew.chief.ok("decide", item["escalation_id"], "accept")
    crew.wait_for_merge(held, ["returned", "passed"])
    assert "# Sums." in crew.merged_text("calc.py") and "a - b" in crew.merged_text("calc.py")


def test_a_task_that_may_change_tests_is_merged_and_shipping_shows_the_change(bus, repo):
    crew = PYTEST.start_crew(bus, repo)
    task = crew.wait_for_merge(crew.add_task(WRONG_VALUE, "--changes-tests"))
    assert task["tests"]["changed_files"] == ["tests/test_add.py"]

    offer = text_of(crew.chief, "ship")
    assert "Existing tests are changed, as you allowed: tests/test_add.py." in offer
    assert "(2, 2, 4)" in offer and "(2, 2, 0)" in offer


def test_allowing_the_change_afterwards_releases_the_held_task(bus, repo):
    crew = PYTEST.start_crew(bus, repo)
    task_id = crew.wait_until_held(crew.add_task(once(WRONG_VALUE)))["id"]
    crew.chief.ok("task", "edit", task_id, "--changes-tests")
    crew.wait_for_merge(task_id, ["returned", "passed"])


def test_an_emptied_test_is_held_and_one_that_asserts_less_is_pointed_out_at_shipping(bus, repo):
    crew = PYTEST.start_crew(bus, repo)
    emptied = crew.wait_until_held(crew.add_task(once("sed -i 's/assert add.*/pass/' tests/test_add.py")))
    assert emptied["submission"]["needs_review"].startswith("it removes tests (tests/test_add.py::test_add)")

    crew.run_task("sed -i 's/assert half.*/half(four)/' tests/test_half.py")
    assert "Fewer assertions than before: tests/test_half.py::test_half." in text_of(crew.chief, "ship")


def test_with_a_bare_exit_code_the_tests_setting_names_the_files(bus, repo):
    repo.commit({"answer": "42\n", "expected/answer": "42\n"})
    crew = ScriptedCrew(bus, repo, 'tests = ["expected/"]', check="cmp answer expected/answer").start()
    task = crew.wait_until_held(crew.add_task(once("echo 41 | tee answer expected/answer")))
    assert "expected/answer" in task["submission"]["needs_review"]

    assert crew.run_task("echo 1 > expected/other")["tests"].get("ran") is None
