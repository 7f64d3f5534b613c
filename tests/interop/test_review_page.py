"""Reviewing, steering and shipping a real crew's work from the dashboard, in real Chromium."""

import re

from playwright.sync_api import expect

from browser import HEIGHT, PHONE_WIDTH, button, check_views_fit, confirm, section, sign_in, visit
from sample_projects import PYTEST, RUNNERS_PATH
from scripted_crew import ScriptedCrew, attempt_outcomes
from shipping_steps import approve

MARKUP = "<img/src=x/onerror=alert(1)><b>__proto__"

# Its first attempt is careless. A rework finds the Chief's comment in its brief.
ADD_TRIPLE = r"""
cat > $MARKS/triple-brief
if grep -q 'Multiply' $MARKS/triple-brief; then
    sed -i 's/a + a + a/a * 3/' triple.py
else
    printf 'def triple(a):\n    # Three times a.\n    return a + a + a\n' > triple.py
fi
set +x; echo 'Added triple, in a module of its own.'"""
# It waits half way. Its next run finds the Chief's message in its brief.
WRITE_GUIDE = """
if grep -q 'In English'; then echo 'The guide' > GUIDE.md
else echo 'Der Leitfaden' > GUIDE.md; echo "Drafted $((6 * 7)) words"; wait_for go; fi"""
ADD_DEPENDENCY = "echo 'left-pad==1.0' > requirements.txt"


def open_task(page, title):
    page.locator(".review-list").get_by_text(title, exact=True).click()
    expect(page.locator(".review-task h3")).to_have_text(title)


def wait_for_rework(crew, task_id):
    crew.wait_until(lambda: attempt_outcomes(crew.bus.task(task_id)) == ["passed", "returned", "passed"])


def changed_lines(page):
    return page.locator(".diff :is(ins, del)")


def test_a_morning_of_steering_reworking_leaving_out_and_shipping(bus, repo, page):
    repo.commit(PYTEST.files)
    crew = ScriptedCrew(bus, repo, check=PYTEST.check).start(PATH=RUNNERS_PATH)
    double = crew.run_task(PYTEST.add_double, title="Add double")["id"]
    triple = crew.run_task(ADD_TRIPLE, title="Add triple")["id"]
    padding = crew.run_task(ADD_DEPENDENCY, title="Pad numbers")["id"]
    notes = crew.add_task("echo Padded > NOTES.md", "--after", padding, title="Explain the padding")
    crew.wait_for_merge(notes)
    guide = crew.add_task(WRITE_GUIDE, title="Write the guide")
    sign_in(page, crew.chief)

    # The Chief follows the running task, and corrects it.
    visit(page, f"task/{guide}")
    expect(page.locator(".log")).to_contain_text("Drafted 42 words")
    check_views_fit(page, [f"task/{guide}"], "running")
    button(page, "Change").click()
    expect(changed_lines(page)).to_have_text(["Der Leitfaden"])
    button(page, "Send a message").click()
    confirm(page, "Send", text="In English, please.")
    expect(section(page, "Notes")).to_contain_text("In English, please.")
    crew.set_mark("go")
    expect(page.locator(".heading .badge")).to_have_text(["done", "not shipped"])
    expect(changed_lines(page)).to_have_text(["The guide"])
    button(page, "Checks").click()
    expect(page.locator(".log")).to_contain_text("5 passed")

    # The riskiest tasks come first, and each has its reasons, its summary and its proof.
    visit(page, "review")
    expect(page.locator(".heading")).to_contain_text("0 of 5 tasks seen")
    expect(page.locator(".review-list .title").first).to_have_text("Pad numbers")
    expect(page.locator(".risks")).to_contain_text("left-pad")
    open_task(page, "Add double")
    expect(page.locator(".review-facts")).to_contain_text(re.compile("test_double.*fails without the change"))
    expect(page.locator(".diff .token-keyword").first).to_be_visible()
    check_views_fit(page, ["review"], "busy")

    # A comment on a line goes back to the agent, and the next review shows what has changed since.
    open_task(page, "Add triple")
    expect(page.locator(".review-facts")).to_contain_text("Added triple, in a module of its own.")
    expect(page.locator(".risks")).to_contain_text("adds no test")
    page.locator(".line", has_text="a + a + a").locator(".gutter").click()
    page.keyboard.type("Multiply instead.")
    page.keyboard.press("Escape")
    page.keyboard.press("r")
    confirm(page, "Send back")
    wait_for_rework(crew, triple)
    assert re.search(r"triple\.py.*3.*a \+ a \+ a.*Multiply instead", (crew.marks / "triple-brief").read_text(), re.S)
    open_task(page, "Add triple")
    expect(changed_lines(page)).to_have_text(["return a + a + a", "return a * 3"])
    expect(page.locator(".review-facts")).to_contain_text("triple.py:3 Multiply instead.")
    # The removed line is of the earlier change, so a comment goes to the line that has replaced it.
    page.keyboard.type("]cstill")
    expect(page.locator(".line.added + .comment textarea")).to_have_value("still")
    button(page, "Remove").click()
    button(page, "The whole change").click()
    expect(changed_lines(page)).to_have_count(3)

    # One task is left out, which keeps back the one that comes after it. The rest are seen, by keyboard.
    open_task(page, "Pad numbers")
    page.keyboard.press("x")
    expect(page.locator(".review-list li", has_text="stays")).to_contain_text(["Pad numbers", "Explain the padding"])
    for _ in range(5):
        page.keyboard.press("s")
    expect(page.locator(".heading")).to_contain_text("5 of 5 tasks seen")

    # A file of the owner's is in the way, so the first try ships nothing, and says so.
    (repo.path / "GUIDE.md").write_text("My own notes")
    main_before = repo.git("rev-parse", "main")
    button(page, "Ship 3 tasks").click()
    expect(page.locator("dialog")).to_contain_text(f"{notes} Explain the padding needs {padding}")
    confirm(page, "Ship 3 tasks")
    expect(page.locator("#toast")).to_contain_text("says when it has shipped")
    expect(page.locator("#shipping")).to_contain_text(re.compile("Nothing was shipped.*GUIDE.md", re.S))
    assert repo.git("rev-parse", "main") == main_before

    (repo.path / "GUIDE.md").unlink()
    button(page, "Ship 3 tasks").click()
    confirm(page, "Ship 3 tasks")
    expect(page.locator("#shipping")).to_contain_text("Shipped 3 tasks to main in repo")
    shipped = repo.git("diff", "--name-only", main_before, "main").split()
    assert shipped == ["GUIDE.md", "calc.py", "tests/test_double.py", "tests/test_half.py", "triple.py"]
    assert "a * 3" in (repo.path / "triple.py").read_text()
    expect(page.locator(".review-list .title")).to_have_text(["Pad numbers", "Explain the padding"])

    # A task that is undone is no longer called done, or passed.
    crew.chief.ok("task", "revert", double)
    visit(page, f"task/{double}")
    expect(page.locator(".heading .badge")).to_have_text(["being reverted"])
    approve(crew.chief, "--except", padding)
    expect(page.locator(".heading .badge")).to_have_text(["reverted"])
    expect(section(page, "Attempts").locator(".badge")).to_have_text(["reverted"])


def test_marks_and_typing_outlast_a_rework_of_what_a_task_is_built_on_and_nothing_ships_against_them(bus, repo, page):
    crew = ScriptedCrew(bus, repo, check="until test ! -e $MARKS/slow; do sleep 0.05; done").start()
    base = crew.run_task("echo one > base", title="Base")["id"]
    commented = crew.add_task("echo two > commented", "--after", base, title="Commented")
    left_out = crew.add_task("echo three > left-out", "--after", base, title="Left out")
    crew.run_task("touch free", title="Free")
    crew.wait_for_merge(commented)
    crew.wait_for_merge(left_out)
    sign_in(page, crew.chief)
    visit(page, "review")
    open_task(page, "Left out")
    page.keyboard.press("x")
    open_task(page, "Commented")
    page.locator(".gutter").click()
    page.keyboard.type("Use ")

    crew.chief.ok("task", "rework", base, "--note", "Think again")
    for task_id in [base, commented, left_out]:
        wait_for_rework(crew, task_id)
    expect(page.locator(".review-list li").first).to_contain_text(re.compile("Base.*rework changed nothing"))
    expect(page.locator(".review-list li")).to_have_count(4)
    page.keyboard.type("less nesting")
    page.keyboard.press("Escape")
    expect(page.locator(".heading")).to_contain_text("0 of 4 tasks seen · 2 staying behind")
    expect(page.locator(".comment textarea")).to_have_value("Use less nesting")

    crew.chief.ok("ship")
    visit(page, "needs")
    page.locator(".option", has_text=re.compile("^merge")).click()
    expect(page.locator("#toast")).to_contain_text("which you have held back in Review")

    # Once a task is approved, the page no longer offers to hold it back. The owner's commit calls for a check first.
    crew.set_mark("slow")
    repo.commit({"mine": "The owner's own work"})
    visit(page, "review")
    open_task(page, "Free")
    button(page, "Ship 2 tasks").click()
    confirm(page, "Ship 2 tasks")
    expect(page.locator("#shipping")).to_contain_text("Approved, and not shipped yet")
    expect(button(page, "Leave out")).to_be_disabled()
    (crew.marks / "slow").unlink()
    expect(page.locator("#shipping")).to_contain_text("Shipped 2 tasks")
    assert {"base", "free"} == {"base", "free", "commented", "left-out"} & set(repo.git("ls-files").split())


def test_a_running_task_is_edited_stopped_and_retried_with_a_note(bus, repo, page):
    crew = ScriptedCrew(bus, repo).start()
    task_id = crew.add_task("if grep -q 'Use blue'; then touch blue; else touch red; mark began; wait_for never; fi")
    crew.wait_for_mark("began")
    sign_in(page, crew.chief)
    visit(page, f"task/{task_id}")

    button(page, "Edit").click()
    confirm(page, "Save", title="Paint the door")
    expect(page.locator("h1")).to_have_text("Paint the door")
    button(page, "Stop").click()
    confirm(page, "Stop", reason="Wrong colour")
    expect(section(page, "Notes")).to_contain_text(re.compile("chief stopped it.*Wrong colour"))
    button(page, "Change").click()
    expect(page.locator(".diff .file")).to_have_text(["red"])
    button(page, "Retry with a note").click()
    confirm(page, "Retry", note="Use blue")
    assert crew.changed_files(crew.wait_for_merge(task_id, ["blocked", "passed"])) == ["blue", "red"]


def test_neither_a_failed_ship_nor_a_pass_that_the_judge_rejects_is_reported_as_a_success(bus, repo, page):
    crew = ScriptedCrew(bus, repo, "ship = 'echo no network; exit 1'", check="test ! -e $MARKS/fussy -o ! -e stub")
    crew.start().run_task("touch work")
    crew.chief.ok("ship")
    sign_in(page, crew.chief)
    expect(page.get_by_role("link", name="Review the changes")).to_be_visible()
    page.locator(".option", has_text=re.compile("^merge")).click()
    confirm(page, "merge")
    expect(page.locator("#toast")).to_have_text("Approved. Review says when it has shipped.")
    expect(page.locator(".decision:not([inert])")).to_contain_text("no network")

    held = crew.add_task("echo 'I could not finish this.'; echo >> stub")
    crew.wait_until_held(held)
    crew.set_mark("fussy")
    visit(page, f"task/{held}")
    expect(page.locator(".diff .file")).to_have_text(["stub"])
    button(page, "Pass").click()
    confirm(page, "Pass", evidence="It is enough as it is")
    expect(page.locator("#toast")).to_contain_text("still has to pass the judge")
    expect(section(page, "Attempts").locator(".badge").last).to_have_text("rejected")
    expect(section(page, "Notes")).to_contain_text("It is enough as it is")


def test_long_diffs_and_transcripts_open_whole_longer_ones_are_paged_and_markup_stays_text(bus, repo, page):
    crew = ScriptedCrew(bus, repo).start()
    long = crew.run_task("set +x; seq -f 'x = %g' 5000 > long.py; seq -f 'step %g' 10000", title="Long")["id"]
    longer = crew.run_task("set +x; seq 14000 > longer.txt; seq -f 'step %g' 40000", title="Longer")["id"]
    marked_up = crew.run_task(f"echo '{MARKUP}' | tee '{MARKUP.replace('/', ' ')}.html'", title="Markup")["id"]
    sign_in(page, crew.chief)

    visit(page, "review")
    open_task(page, "Long")
    expect(changed_lines(page)).to_have_count(5000)
    expect(page.locator(".pager")).to_have_count(0)
    open_task(page, "Longer")
    for _ in range(2):
        button(page, "Next page").first.click()
    expect(page.locator(".pager").first).to_contain_text("Page 3 of 3")
    expect(changed_lines(page).last).to_have_text("14000")

    page.set_viewport_size({"width": PHONE_WIDTH, "height": HEIGHT})
    open_task(page, "Markup")
    expect(changed_lines(page)).to_have_text([MARKUP])
    page.locator(".gutter").click()
    page.keyboard.type(MARKUP)
    page.reload()
    open_task(page, "Markup")
    expect(page.locator(".comment textarea")).to_have_value(MARKUP)
    page.get_by_role("button", name="Rework").click()
    expect(page.locator("dialog")).to_contain_text(MARKUP)
    assert page.locator(":is(main, dialog) :is(img, b:text-is('__proto__'))").count() == 0
    button(page, "Back").click()

    def open_transcript(task_id):
        visit(page, f"task/{task_id}")
        button(page, "Transcript").click()
        return page.locator(".entry", has_text=re.compile(r"^step \d+$"))

    open_transcript(marked_up)
    expect(page.locator(".log")).to_contain_text(MARKUP)
    assert page.locator("main :is(img, b:text-is('__proto__'))").count() == 0
    expect(open_transcript(long)).to_have_count(10_000)
    steps = open_transcript(longer)
    expect(steps.last).to_have_text("step 40000")
    first_shown = int(steps.first.text_content().split()[1])
    assert first_shown > 1
    button(page, "Earlier").click()
    expect(steps.last).to_have_text(f"step {first_shown - 1}")
