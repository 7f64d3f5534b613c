"""The Chief sends a change back with comments, and then reads only what has changed since."""

from review_steps import call_as_chief, changed_lines, diff_of, read_artifact, reviewed_commit
from scripted_crew import ScriptedCrew, attempt_outcomes
from shipping_steps import approve, offered_ids, text_of
from support import CONFIG_FILE

# The first attempt writes the file. A later one finds it there, and corrects it.
WRITE_THEN_CORRECT = """
if test -e colours; then cat > $MARKS/brief; mark reworking; wait_for go; sed -i s/red/green/ colours
else printf 'blue\\nred\\n' > colours; fi"""


def changes_since_rework(bus, task):
    return changed_lines(read_artifact(bus, task["id"], kind="since_rework", commit=reviewed_commit(task)))


def test_a_done_task_returns_with_its_change_and_the_comments_and_the_tasks_above_it_stay(bus, repo):
    crew = ScriptedCrew(bus, repo).start()
    task = crew.run_task(WRITE_THEN_CORRECT)
    above = crew.run_task("echo other > other")["id"]
    old_offer = crew.chief.ok("ship")["escalation"]["escalation_id"]

    comment = {"path": "colours", "line": 2, "quote": "red", "text": "Make this one green."}
    call_as_chief(bus, "delegation", "rework", id=task["id"], commit=reviewed_commit(task), comments=[comment])
    crew.wait_for_mark("reworking")
    brief = (crew.marks / "brief").read_text()
    assert 'On colours, line 2 ("red")' in brief
    assert "Make this one green." in brief
    assert "nothing was shipped" in crew.chief.refused("decide", old_offer, "merge")["message"]
    assert offered_ids(crew) == [above]
    assert changed_lines(diff_of(bus, above)) == ["+other"]

    crew.set_mark("go")
    task = crew.wait_for_merge(task["id"], ["passed", "returned", "passed"])
    assert changed_lines(diff_of(bus, task["id"])) == ["+blue", "+green"]
    assert changes_since_rework(bus, task) == ["-red", "+green"]
    approve(crew.chief)
    assert repo.git("show", "main:colours").split() == ["blue", "green"]


def test_a_task_that_is_built_on_the_one_sent_back_waits_for_it_and_lands_again(bus, repo):
    crew = ScriptedCrew(bus, repo).start()
    first = crew.run_task(WRITE_THEN_CORRECT)["id"]
    second = crew.add_task("cp colours copy", "--after", first)
    crew.wait_for_merge(second)

    printed = text_of(crew.chief, "task", "rework", first, "--note", "No red, please.")
    assert f"These tasks are built on {first}" in printed
    assert f"No longer done: {second}" in printed
    crew.wait_for_mark("reworking")
    assert "No red, please." in (crew.marks / "brief").read_text()
    assert bus.task(second)["state"] == "blocked"

    crew.set_mark("go")
    crew.wait_until(lambda: bus.task(second)["state"] == "done")
    approve(crew.chief)
    assert repo.git("show", "main:copy").split() == ["blue", "green"]


def test_a_held_submission_can_be_read_and_sent_back_from_outside_the_repository(bus, repo):
    crew = ScriptedCrew(bus, repo).start()
    script = f"""if test -e work; then sed -i /Mine/d {CONFIG_FILE}
        else echo work > work; echo '# Mine' >> {CONFIG_FILE}; fi"""
    task_id = crew.add_task(script)
    crew.wait_until_held(task_id)
    assert changed_lines(diff_of(bus, task_id)) == ["+# Mine", "+work"]

    assert bus.chief.refused("task", "rework", task_id, "--note", " ")["code"] == "invalid"
    bus.chief.ok("task", "rework", task_id, "--note", "Leave the settings alone.")
    task = crew.wait_for_merge(task_id, ["returned", "passed"])
    assert crew.changed_files(task) == ["work"]
    assert changes_since_rework(bus, task) == ["-# Mine"]
    assert not [asked for asked in bus.escalations() if "merge" not in [option["label"] for option in asked["options"]]]

    approve(crew.chief)
    assert "has been shipped" in crew.chief.refused("task", "rework", task_id, "--note", "More.")["message"]
    assert attempt_outcomes(bus.task(task_id)) == ["returned", "passed"]
