"""A part of a stack ships, checked as it is, and the rest can follow later."""

from review_steps import changed_lines, diff_of
from scripted_crew import ScriptedCrew
from shipping_steps import approve, offered_ids, text_of


def files_on_main(repo):
    return [
        path for path in repo.git("ls-tree", "--name-only", "main").split() if path not in (".crewbus", "README.md")
    ]


def test_what_comes_after_a_task_or_edits_its_lines_stays_with_it(bus, repo):
    crew = ScriptedCrew(bus, repo, check="echo $(ls) >> $MARKS/checked").start()
    left_out = crew.run_task("echo one > one")["id"]
    after = crew.wait_for_merge(crew.add_task("touch after", "--after", left_out))["id"]
    editing = crew.run_task("echo edited > one")["id"]
    free = crew.run_task("echo free > free")["id"]

    offer = crew.chief.ok("ship", "--except", left_out)
    assert [task["id"] for task in offer["tasks"]] == [free]
    assert {task["id"]: task["reason"] for task in offer["left_out"]} == {
        left_out: "you have left it out",
        after: f"it needs {left_out}",
        editing: f"it does not apply without {left_out}",
    }
    assert f"{after} stays, because it needs {left_out}" in crew.chief.refused("ship", "--only", after)["message"]
    assert "is not waiting to ship" in crew.chief.refused("ship", "--only", "t-9")["message"]

    assert not crew.chief.ok("decide", offer["escalation"]["escalation_id"], "merge").get("problems")
    assert files_on_main(repo) == ["free"]
    assert "README.md free" in (crew.marks / "checked").read_text().splitlines()
    assert offered_ids(crew) == [left_out, after, editing]
    assert changed_lines(diff_of(bus, editing)) == ["-one", "+edited"]

    approve(crew.chief, "--only", left_out)
    assert files_on_main(repo) == ["free", "one"]
    approve(crew.chief)
    assert files_on_main(repo) == ["after", "free", "one"]
    assert repo.git("show", "main:one") == "edited"


def test_a_task_that_fails_without_the_one_left_out_stays_with_it_even_with_no_judge_running(bus, repo):
    crew = ScriptedCrew(bus, repo, check="test ! -e caller || test -e library").start()
    library = crew.run_task("touch library")["id"]
    caller = crew.run_task("touch caller")["id"]
    crew.run_task("touch free")
    crew.processes.pop().stop()

    question = crew.chief.ok("ship", "--except", library)["escalation"]["escalation_id"]
    printed = text_of(crew.chief, "decide", question, "merge")
    assert f"{caller} stays behind, because it does not pass without {library}" in printed
    assert files_on_main(repo) == ["free"]

    assert "stays behind" in approve(crew.chief, "--only", caller)["problems"][0]
    assert files_on_main(repo) == ["free"]
    assert [len(bus.task(task_id)["history"]) for task_id in (library, caller)] == [1, 1]
    approve(crew.chief)
    assert files_on_main(repo) == ["caller", "free", "library"]


def test_a_task_whose_own_check_fails_without_the_one_left_out_stays_with_it(bus, repo):
    crew = ScriptedCrew(bus, repo, "checks.calls = 'test ! -e named || test -e library'").start()
    library = crew.run_task("touch library")["id"]
    crew.wait_for_merge(crew.add_task("touch own", "--check=test -e library"))
    for file in ("named", "free"):
        crew.wait_for_merge(crew.add_task_in_repository(f"touch {file}", "--check=calls"))

    approve(crew.chief, "--except", library)
    assert files_on_main(repo) == ["free"]
    assert offered_ids(crew) == ["t-1", "t-2", "t-3"]


def test_a_check_that_reads_the_tasks_id_keeps_back_the_task_that_fails_it_without_the_one_left_out(bus, repo):
    check = 'test -e "$CREWBUS_TASK_ID" && { test "$CREWBUS_TASK_ID" != t-2 || test -e t-1; }'
    crew = ScriptedCrew(bus, repo, check=check).start()
    for _ in range(3):
        crew.run_task("touch $CREWBUS_TASK_ID")

    approve(crew.chief, "--except", "t-1")
    assert files_on_main(repo) == ["t-3"]
    assert offered_ids(crew) == ["t-1", "t-2"]


def test_a_part_ships_while_a_task_runs_and_ship_prints_proof_and_risks_but_no_test_output(bus, repo):
    crew = ScriptedCrew(bus, repo, check="seq -f 'line %g of the test output' 100").start()
    left_out = crew.run_task("touch one")["id"]
    chosen = crew.run_task("set +x; echo 'x = 1' > two.py; echo 'I have set x.'")["id"]
    running = crew.add_task("touch three; mark began; wait_for go")
    crew.wait_for_mark("began")

    printed = text_of(crew.chief, "ship", "--only", chosen)
    for text in ["I have set x.", "Verified by", "adds no test", f"{left_out} (A task) stays behind"]:
        assert text in printed
    assert "line 100 of the test output" not in printed

    approve(crew.chief, "--only", chosen)
    assert files_on_main(repo) == ["two.py"]
    crew.set_mark("go")
    assert crew.changed_files(crew.wait_for_merge(running)) == ["three"]
    approve(crew.chief)
    assert files_on_main(repo) == ["one", "three", "two.py"]
