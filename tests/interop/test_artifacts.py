"""The transcripts, check output and diffs on the bus hold no secret, and have a bounded size."""

import os

from review_steps import diff_of, logs_of, read_artifact, read_pages, reviewed_commit
from scripted_crew import LOG_TIMESTAMP, ScriptedCrew
from support import write_file

VARIABLE_SECRET = "made-up-value-of-a-variable"
# It is put together here, so that no scanner takes this file for a leak.
ISSUED_KEY = "ghp_" + "a1B2c3D4e" * 4
MAX_PAGE_BYTES = 128 * 1024
MAX_DIFF_BYTES = 4 * 1024 * 1024


def test_no_secret_from_the_environment_the_output_or_a_diff_is_stored_or_printed(bus, repo, monkeypatch):
    crew = ScriptedCrew(bus, repo, check="cat *.txt")
    repo.commit({"old.txt": f"old {ISSUED_KEY}\n"})
    crew.start(SHOP_API_KEY=VARIABLE_SECRET)
    task_id = crew.add_task(f"""
        echo "token $CREWBUS_TOKEN" | tee $MARKS/token
        echo "variable {VARIABLE_SECRET}" | tee new.txt
        cat old.txt; echo more >> old.txt; wait_for go""")
    crew.wait_until(lambda: "+more" in diff_of(bus, task_id))
    work_so_far = diff_of(bus, task_id)
    fence = bus.task(task_id)["fence"]
    crew.set_mark("go")
    crew.wait_for_merge(task_id)
    monkeypatch.setenv("SHOP_API_KEY", VARIABLE_SECRET)

    token = (crew.marks / "token").read_text().split()[1]
    logs = [read_artifact(bus, task_id, kind=kind, fence=fence) for kind in ("transcript", "checks")]
    in_repository = [crew.chief.ok("task", "diff", task_id)["diff"], crew.chief.ok("ship")["tasks"][0]["diff"]]
    for text in [work_so_far, diff_of(bus, task_id), *in_repository, *logs]:
        assert "variable [secret]" in text
        assert "old [secret]" in text
        assert not [secret for secret in (VARIABLE_SECRET, ISSUED_KEY, token) if secret in text]


def test_long_logs_and_diffs_are_paged_and_endless_ones_are_cut(bus, repo):
    crew = ScriptedCrew(bus, repo).start()
    long = crew.run_task("set +x; seq -f 'said %g' 10000; seq -f 'line %g of a file that is long' 5000 > long")
    transcript = read_pages(bus, long["id"], kind="transcript", fence=long["history"][0]["fence"])
    diff = read_pages(bus, long["id"], kind="diff", commit=reviewed_commit(long))
    for pages in (transcript, diff):
        assert len(pages) > 1
        assert all(len(page["text"]) <= MAX_PAGE_BYTES for page in pages)
    said = [line.split()[-1] for line in logs_of(bus, long["id"]).splitlines() if "Z said " in line]
    assert said == [str(number) for number in range(1, 10_001)]
    assert diff[0]["summary"]["added_lines"] == 5_000
    assert diff_of(bus, long["id"]).rstrip().endswith("+line 5000 of a file that is long")

    endless = crew.run_task("""set +x; line=$(printf '%01000d' 0 | tr 0 .)
        for number in $(seq 10); do yes $line | head -500 > file-$number; done; yes $line | head -18000; echo Done""")
    reply = bus.chief.ok("task", "diff", endless["id"])
    assert reply["is_truncated"]
    assert len(reply["diff"]) <= MAX_DIFF_BYTES
    assert "[the log is full]" in logs_of(bus, endless["id"])


def test_a_judge_moves_the_log_files_of_an_earlier_release_to_the_bus(bus, repo):
    crew = ScriptedCrew(bus, repo)
    task_id = crew.chief.add_task("An old task")
    fence = bus.agent("bo").at(repo.path).claim(task_id)
    logs = repo.path / ".git/crewbus/logs"
    log = write_file(logs / task_id / str(fence), f"2026-01-02T03:04:05Z With a time\nWithout, and {ISSUED_KEY}\n")
    of_an_earlier_ledger = write_file(logs / task_id / "99", "Older than the task.\n")
    os.utime(of_an_earlier_ledger, (0, 0))
    of_another_workspace = write_file(logs / "t-99/1", "Not ours.\n")

    crew.start_judge()
    crew.wait_until(lambda: not log.exists())
    first, second = logs_of(bus, task_id).splitlines()
    assert first == "2026-01-02T03:04:05Z With a time"
    assert LOG_TIMESTAMP.sub("<time> ", second) == "<time> Without, and [secret]"
    assert of_an_earlier_ledger.exists()
    assert of_another_workspace.exists()
