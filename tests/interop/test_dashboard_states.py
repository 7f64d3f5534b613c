"""The dashboard shows all that needs the Chief, calls bad states bad, and loses nothing that was typed."""

import json
import re
from datetime import UTC, datetime

from playwright.sync_api import expect

from asp_client import AspClient
from browser import button, check_views_fit, confirm, section, sign_in, visit
from fake_provider import write_prompt
from support import CONFIG_FILE, Repo, wait_until, write_file


def test_mail_a_task_that_waits_for_a_file_and_a_budget_left_at_wait_need_the_chief(bus, repo, page):
    ana = bus.agent("ana").at(repo.path)
    bo = bus.agent("bo")
    ana.ok("send", "chief", "The staging database is full.")
    ana.ok("lease", "acquire", "door.txt", "--ttl", "1h")
    bus.chief.at(repo.path).add_task("Paint the door", "--files", "door.txt")
    bus.chief.ok("budget", "set", "--agent", "bo", "--tokens", "100")
    bo.ok("usage", "record", "--tokens-in", "200")
    [question] = wait_until(bus.escalations)
    bus.chief.ok("decide", question["escalation_id"], "wait")

    sign_in(page, bus.chief)
    expect(section(page, "Mail")).to_contain_text("The staging database is full.")
    expect(section(page, "Tasks that wait for a file")).to_contain_text(
        re.compile("Paint the door.*door.txt in repo.*ana")
    )
    expect(section(page, "Spent budgets")).to_contain_text("200 of 100 tokens")
    check_views_fit(page, ["needs", "files", "cost"], "waiting")
    expect(section(page, "Budgets").locator(".badge")).to_have_text("stops work")

    visit(page, "needs")
    letter = section(page, "Mail").locator("li", has_text="staging database")
    button(letter, "Write back").click()
    confirm(page, "Send", summary="I have emptied it.")
    assert "I have emptied it." in json.dumps(ana.ok("inbox"))
    button(letter, "Mark as read").click()
    button(page, "End lease").click()
    confirm(page, "End lease")
    button(page, "Waive").click()
    confirm(page, "Waive")
    page.mouse.move(0, 0)
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    visit(page, "cost")
    expect(section(page, "Budgets").locator(".badge")).to_have_text("waived")


def test_a_tasks_page_shows_its_open_question_in_words_and_the_reason_for_canceling_it(bus, page):
    ana = bus.agent("ana")
    bus.chief.ok("task", "add", "Paint it")
    ana.claim()
    ana.ok("escalate", "--task=t-1", "--summary=Which paint?", "--impact=Cost", "--option=oil", "--option=latex")
    sign_in(page, bus.chief)
    visit(page, "task/t-1")
    expect(page.locator(".decision h3")).to_have_text("Which paint?")
    expect(page.locator("main")).not_to_contain_text(bus.escalations()[0]["escalation_id"])
    button(page, "Cancel task").click()
    confirm(page, "Cancel task", reason="We are moving house")
    expect(section(page, "Notes")).to_contain_text("We are moving house")


def test_an_agent_that_is_gone_over_budget_or_disabled_is_not_called_healthy(bus, page, monkeypatch):
    AspClient(bus, "well").register()
    AspClient(bus, "silent").register(heartbeatIntervalSec=1)
    AspClient(bus, "killed").register()
    AspClient(bus, "boss", "supervisor").change("lifecycle", "crashed", agentId="killed", source="supervisor")
    AspClient(bus, "spender").register()
    bus.chief.ok("budget", "set", "--agent", "spender", "--tokens", "1")
    bus.chief.ok("--as", "spender", "usage", "record", "--tokens-in", "2")

    sign_in(page, bus.chief)
    visit(page, "agents")
    healths = {"well": "healthy", "silent": "unreachable", "killed": "crashed", "spender": "over budget"}
    for name, health in healths.items():
        expect(page.locator(f'tr[data-key="{name}"] [data-label=Health]')).to_have_text(health)
    expect(page.locator("tbody .badge", has_text="healthy")).to_have_count(1)
    visit(page, "agent/spender")
    expect(page.locator("dd", has_text="over budget").first).to_be_visible()

    # An agent that does nothing is degraded after two weeks, and disabled a month later.
    bus.chief.ok("agent", "apply", write_file(bus.logs / "well.yml", "agent_id: well"))
    visit(page, "agent/well")
    for days, liveness in [(15, "degraded"), (46, "disabled")]:
        monkeypatch.setenv("CREWBUS_TEST_DAYS_AHEAD", str(days))
        bus.crash_and_restart()
        expect(page.locator("dt:text-is('Liveness') + dd")).to_contain_text(liveness)
    expect(page.locator("dt:text-is('Health') + dd")).to_have_text("disabled")


def test_a_new_task_goes_to_the_repository_that_the_page_was_opened_in_with_each_file_apart(bus, repo, tmp_path, page):
    blog = Repo(tmp_path / "blog")
    for project in (repo, blog):
        project.commit({CONFIG_FILE: f"repository = '{project.path.name}'"})
    bus.chief.at(repo.path).ok("judge", "--until-idle")
    sign_in(page, bus.chief.at(blog.path))

    button(page, "Add a task").click()
    page.get_by_label("Title").fill("Write a post")
    page.get_by_label("Files").fill(f"{blog.path}/post.md")
    button(page.locator("dialog"), "Add").click()
    expect(page.locator("dialog").get_by_role("alert")).to_contain_text("is an absolute path")
    confirm(page, "Add", files="post.md, ./images/*.{png,jpg}\n\nindex.md")
    assert sorted(bus.task("t-1")["files"]) == [
        "file:blog/images/*.{png,jpg}",
        "file:blog/index.md",
        "file:blog/post.md",
    ]
    for view in ["tasks", "task/t-1"]:
        visit(page, view)
        expect(page.locator("main")).to_contain_text("main in blog")


def ledger_length(bus):
    return int(bus.events()[-1]["cursor"].split(".")[0])


def test_the_stream_shows_events_from_before_a_quiet_time_and_from_while_it_was_cut_off(bus, tmp_path, page):
    bus.chief.ok("task", "add", "Long ago")
    # A quiet bus writes hundreds of messages that show nothing. So do reports that come out of order.
    reporters = [AspClient(bus, name).register(seq=1000) for name in ["ana", "bo", "cy"]]
    end_before = ledger_length(bus)
    for reporter in reporters * 150:
        reporter.change("health", "degraded")
    bus.chief.ok("task", "add", "Just now")
    assert ledger_length(bus) - end_before >= 450
    sign_in(page, bus.chief)
    visit(page, "stream")
    expect(page.locator(".events")).to_contain_text("Long ago")

    def while_cut_off(work):
        page.route("**/dashboard/feed*", lambda route: route.abort())
        bus.crash_and_restart()
        expect(page.get_by_role("alert")).to_contain_text("Disconnected from the bus")
        work()
        page.unroute("**/dashboard/feed*")
        expect(page.locator("#connection")).to_have_text("Live")

    while_cut_off(lambda: bus.chief.ok("task", "add", "Meanwhile"))
    expect(page.locator(".events")).to_contain_text(re.compile("Meanwhile.*Long ago"))
    expect(page.locator(".gap")).to_have_count(0)

    many = tmp_path / "issues.jsonl"
    many.write_text(
        "\n".join(json.dumps({"id": f"b-{n}", "title": "One of many", "status": "open"}) for n in range(700))
    )
    while_cut_off(lambda: bus.chief.ok("task", "import", many))
    page.get_by_role("searchbox").fill("nothing like this")
    expect(page.locator(".gap").first).to_contain_text("Some events are left out here")


def test_lines_of_a_prompt_that_have_only_moved_are_marked(bus, page):
    for text in ["Greet.\nAnswer.\nThank.", "Thank.\nGreet.\nAnswer."]:
        bus.chief.run("prompt", "deploy", write_prompt(bus.logs, "reply", text))
    sign_in(page, bus.chief)
    visit(page, "prompts")
    expect(page.locator(".prompt-version mark")).to_have_text(["Thank.", "Thank."])


def test_cost_covers_the_month_or_a_chosen_period_and_large_totals_and_titles_fit(bus, page):
    ana = bus.agent("ana")
    ana.ok("usage", "record", "--model", "priced", "--usd", "12345.67", "--tokens-in", "900")
    ana.ok("usage", "record", "--model", "unpriced", "--tokens-in", "900")
    bus.chief.ok("task", "add", "W" * 60)
    bus.chief.ok("task", "add", "語" * 60, "--after", "t-1")
    sign_in(page, bus.chief)
    check_views_fit(page, ["tasks", "cost"], "large")
    expect(page.locator(".heading")).to_contain_text(f"From {datetime.now(UTC):%Y-%m}-01")
    page.set_viewport_size({"width": 320, "height": 600})
    total = page.locator(".tile", has_text="at least $12345.67")
    assert total.evaluate("tile => tile.scrollWidth <= tile.clientWidth")
    button(page, "Last month").click()
    expect(page.get_by_text("No usage in this period")).to_be_visible()

    visit(page, "tasks")
    for node in page.locator(".node").all():
        assert node.locator("p").first.bounding_box()["width"] < node.locator("rect").bounding_box()["width"]
    expect(page.locator(".node p").first).to_have_css("overflow", "hidden")


def test_the_floor_shows_who_may_speak_and_what_they_say(bus, page):
    ana = bus.agent("ana")
    ana.ok("ofp", "start", "--id", "plan")
    ana.ok("ofp", "say", "Shall we <b>begin</b>?", "--in", "plan")
    sign_in(page, bus.chief)
    check_views_fit(page, ["floor"], "talking")
    expect(page.locator("dt:text-is('Has the floor') + dd")).to_contain_text("ana")
    ana.ok("ofp", "say", "I take that as a yes.", "--in", "plan")
    expect(page.locator(".speech .prose")).to_have_text(["Shall we <b>begin</b>?", "I take that as a yes."])


def test_a_search_finds_finished_tasks_and_neither_it_nor_a_note_nor_the_sign_in_is_lost(bus, page):
    ana = bus.agent("ana")
    for title in ["Paint the door", "Paint the fence", "Mow the lawn"]:
        bus.chief.ok("task", "add", title)
    bus.chief.ok("task", "cancel", "t-1")
    ana.claim("t-3")
    ana.ok("escalate", "--task=t-3", "--summary=How short?", "--impact=Looks", "--option=very", "--option=a bit")
    sign_in(page, bus.chief)

    page.get_by_label("Note").fill("Mind the daisies")
    page.locator(".decision").get_by_role("link", name="t-3").click()
    expect(page.locator("h1")).to_have_text("Mow the lawn")
    page.go_back()
    expect(page.get_by_label("Note")).to_have_value("Mind the daisies")

    visit(page, "tasks")
    page.get_by_role("searchbox").fill("PAINT")
    page.get_by_role("link", name="Paint the door").click()
    expect(page.locator("h1")).to_have_text("Paint the door")
    page.go_back()
    expect(page.get_by_role("searchbox")).to_have_value("PAINT")
    expect(page.locator("tbody .title")).to_have_text(["Paint the fence", "Paint the door"])

    new_tab = page.context.new_page()
    new_tab.goto(f"{bus.http_url}/#/task/t-2")
    expect(new_tab.locator("h1")).to_have_text("Paint the fence")
    button(new_tab, "Sign out").click()
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
