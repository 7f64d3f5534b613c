"""An agent's last message is kept, says whether the work is done, and can be answered."""

import pytest

from scripted_crew import ScriptedCrew, attempt_outcomes
from shipping_steps import text_of
from support import Repo


def stop_then_finish(first_attempt: str) -> str:
    return f"""
        set +x
        if test -e $MARKS/stopped; then
            cat > $MARKS/brief
            echo finished >> code
            echo 'DONE: it uses Postgres'
        else
            mark stopped
            {first_attempt}
        fi
    """


@pytest.mark.parametrize(
    "words",
    [
        "I could not finish this.",
        "I left a stub. Which database should it use?",
        "BLOCKED: there is no database",
        "QUESTION: which database?",
    ],
)
def test_a_stub_is_not_merged_and_the_next_attempt_gets_its_work_its_words_and_the_answer(bus, repo, words):
    crew = ScriptedCrew(bus, repo).start()
    task_id = crew.add_task(stop_then_finish(f"echo stub > code; echo '{words}'"))

    crew.wait_until(lambda: words in text_of(crew.chief, "status"))
    assert bus.task(task_id)["state"] != "done"
    assert bus.task(task_id)["summary"].endswith(words)

    crew.chief.ok("task", "reply", task_id, "Use Postgres.")
    task = crew.wait_for_merge(task_id, ["blocked", "passed"])
    brief = (crew.marks / "brief").read_text()
    assert words in brief and "Use Postgres." in brief
    assert crew.merged_text("code") == "stub\nfinished"
    assert task["summary"].endswith("DONE: it uses Postgres")
    assert task["attempts"] == 1


def test_a_result_with_no_change_is_shown_with_its_words_and_can_be_answered(bus, repo):
    crew = ScriptedCrew(bus, repo).start()
    words = "The code seems to do this already."
    task_id = crew.add_task(stop_then_finish(f"echo '{words}'"))

    crew.wait_until_held(task_id)
    assert words in text_of(crew.chief, "task", "show", task_id)
    assert words in text_of(crew.chief, "status")

    crew.chief.ok("task", "reply", task_id, "Not for empty input.")
    crew.wait_for_merge(task_id, ["blocked", "passed"])
    brief = (crew.marks / "brief").read_text()
    assert words in brief and "Not for empty input." in brief


def test_the_chief_can_accept_work_that_its_author_doubts_and_it_is_then_checked(bus, repo):
    crew = ScriptedCrew(bus, repo, check="test ! -e broken").start()
    task_id = crew.add_task("touch broken; echo 'I could not finish this.'")
    assert attempt_outcomes(crew.wait_until_held(task_id)) == []

    bus.verify(task_id)
    assert crew.wait_for_attempts(task_id)[0]["outcome"] == "rejected"


def test_a_brief_has_the_summaries_of_the_tasks_before_it_from_any_repository(bus, repo, tmp_path):
    crew = ScriptedCrew(bus, repo).start()
    library = Repo(tmp_path / "library")
    library.git("commit", "--amend", "--message", "Begin another history")
    other = ScriptedCrew(bus, library)
    other.start_worker("bo")
    other.start_judge()

    in_library = crew.script_next_task("touch a; set +x; echo 'DONE: the function is called parse_date'")
    other.chief.add_task("Add a parser")
    at_home = crew.add_task_in_repository("touch b; echo 'DONE: the table is called orders'", title="Add a table")
    last = crew.add_task_in_repository("cat > $MARKS/brief; touch c", "--after", in_library, "--after", at_home)

    crew.wait_for_merge(last)
    brief = (crew.marks / "brief").read_text()
    assert "(in library): Add a parser" in brief and "parse_date" in brief
    assert "Add a table" in brief and "the table is called orders" in brief
