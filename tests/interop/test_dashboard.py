"""The dashboard's views and actions, in real Chromium."""

import http.server
import json
import re
import threading

from playwright.sync_api import expect

import sample_crew
from asp_client import AspClient
from browser import SCREENSHOTS, button, check_views_fit, save_screenshot, sign_in, visit
from fake_provider import write_prompt, write_suite
from sample_projects import PYTEST
from support import CONFIG_FILE, PROGRAM, TIMEOUT_SECONDS, Repo, wait_until

VIEWS = ["needs", "agents", "tasks", "files", "cost", "prompts", "floor", "stream"]
# The exit code of a command whose outcome is unknown.
EXIT_UNAVAILABLE = 4

# Returns the mean time, in milliseconds, that it takes to draw the page and lay it out.
MEASURE_DRAW_TIME = """async () => {
    const { store } = await import("/dashboard/page/store.js");
    const startedAt = performance.now();
    for (let count = 0; count < 50; count++) {
        store.draw();
        document.body.offsetHeight; // Reading this forces a layout.
    }
    return (performance.now() - startedAt) / 50;
}"""
# Returns the status of a POST from the page, or "blocked" if the browser refuses it.
POST_FROM_PAGE = """async ({ url, body, token, mode }) => {
    try {
        const headers = { Authorization: `Bearer ${token}` };
        const response = await fetch(url, { method: "POST", body, mode, headers });
        return response.status;
    } catch {
        return "blocked";
    }
}"""


def test_the_chief_sees_an_agent_go_unreachable_answers_a_question_and_sees_the_task_resume(bus, repo, page):
    chief = bus.chief.at(repo.path)
    url = sign_in(page, chief)
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    assert "ticket" not in page.url
    assert bus.stored_token("chief") not in url

    AspClient(bus, "bo").register(heartbeatIntervalSec=1)
    expect(page.locator("section", has_text="Stuck agents")).to_contain_text("bo is unreachable")
    button(page, "Dismiss").click()

    button(page, "Add a task").click()
    page.get_by_label("Title").fill("Port the export")
    page.get_by_label("Files").fill("out.txt")
    page.get_by_label("Title").press("Enter")

    # The first attempt asks the Chief. The second finds the Chief's note in its brief, and writes it to the file.
    script = """grep -o 'Note: .*' > out.txt || crewbus escalate --task t-1 --summary 'Drop XML?' --impact 'Two days' \\
        --option 'drop: Remove it' --option 'keep: Port it'"""
    chief.spawn(PROGRAM, "work", "ana", "--chief", "--", "sh", "-c", script)
    page.get_by_label("Note").fill("Nobody uses it")
    expect(page).to_have_title("(1) crewbus")
    # The update that this causes must not take away the note or the focus.
    bus.agent("cy").ok("lease", "acquire", "port:1")
    page.get_by_label("Note").press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#toast")).to_have_text("Decided: drop")
    visit(page, "task/t-1")
    expect(page.locator(".heading .badge")).to_have_text("verifying")
    commit = bus.task("t-1")["submission"]["commit"]
    assert repo.git("show", f"{commit}:out.txt") == "Note: Nobody uses it"

    # The address signs in only once.
    page.evaluate("sessionStorage.clear()")
    page.goto(url)
    expect(page.get_by_role("alert")).to_contain_text("has been used")


def test_the_chief_can_verify_pause_quarantine_and_cancel(bus, repo, page):
    sample_crew.populate(bus, repo)
    sign_in(page, bus.chief)
    button(page, "Pass").click()
    page.get_by_label("What you saw").fill("I tried it")
    button(page.locator("dialog"), "Pass").click()
    wait_until(lambda: bus.task("t-6")["state"] == "done")

    visit(page, "agent/claude-1")
    button(page, "Pause").click()
    expect(button(page, "Resume")).to_be_visible()
    button(page, "Quarantine").click()
    button(page.locator("dialog"), "Quarantine").click()
    expect(page.locator("dd", has_text="quarantinedenforced")).to_be_visible()

    visit(page, "tasks")
    expect(page.locator(".node.critical")).to_have_count(4)
    page.locator(".node", has_text="Write the migration").click()
    expect(page.locator("section", has_text="Why it waits")).to_contain_text("t-1")
    button(page, "Cancel task").click()
    button(page.locator("dialog"), "Cancel task").click()
    expect(page.locator(".heading .badge")).to_have_text("canceled")


def test_the_chief_can_send_back_reopen_end_a_lease_resume_and_release(bus, page):
    ana = bus.agent("ana")
    bus.chief.ok("task", "add", "Paint it")
    for _ in range(3):  # A task fails after its fourth attempt.
        ana.ok("task", "claim")
        ana.ok("task", "fail", "t-1", "--reason", "No paint")
    ana.ok("task", "claim")
    ana.ok("task", "submit", "t-1")
    ana.ok("lease", "acquire", "port:8080", "--ttl", "1h")

    sign_in(page, bus.chief)
    visit(page, "task/t-1")
    button(page, "Send back").click()
    page.get_by_label("What the next attempt should fix").fill("Wrong colour")
    button(page.locator("dialog"), "Send back").click()
    expect(page.locator("article").first).to_contain_text("Wrong colour")
    button(page, "Try again").click()
    expect(page.locator(".heading .badge")).to_have_text("ready")

    visit(page, "files")
    button(page, "End lease").click()
    button(page.locator("dialog"), "End lease").click()
    expect(page.get_by_text("Nobody holds a file")).to_be_visible()

    AspClient(bus, "bo").register()
    bus.chief.ok("agent", "pause", "bo")
    bus.chief.ok("agent", "quarantine", "bo")
    visit(page, "agent/bo")
    button(page, "Resume").click()
    expect(button(page, "Pause")).to_be_visible()
    button(page, "Release").click()
    expect(button(page, "Quarantine")).to_be_visible()

    bus.chief.ok("task", "cancel", "t-1")
    visit(page, "tasks")
    page.locator(".tile", has_text="canceled").click()
    expect(page.locator("tbody tr")).to_contain_text(["Paint it"])


def test_the_chief_replies_to_a_question_about_a_task(bus, page):
    ana = bus.agent("ana")
    bus.chief.ok("task", "add", "Paint it")
    ana.ok("task", "claim")
    ana.ok("task", "ask", "t-1", "Which colour?")
    sign_in(page, bus.chief)
    expect(page.locator("section", has_text="Questions about tasks")).to_contain_text("Which colour?")
    button(page, "Reply").click()
    page.get_by_label("Your answer").fill("Green")
    button(page.locator("dialog"), "Reply").click()
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    assert ana.ok("task", "claim")["task"]["inquiries"][0]["answer"] == "Green"


def test_a_tasks_page_shows_its_tests_and_takes_a_reply_to_unfinished_work(bus, repo, page):
    crew = PYTEST.start_crew(bus, repo)
    done = crew.run_task(PYTEST.add_double)["id"]
    held = crew.add_task("test -e stub || echo 'I could not finish this.'; echo >> stub")
    crew.wait_until_held(held)
    sign_in(page, bus.chief)

    visit(page, f"task/{done}")
    expect(page.locator("main")).to_contain_text(re.compile("test_double.*fails without the change"))

    visit(page, f"task/{held}")
    expect(page.locator("main")).to_contain_text("I could not finish this.")
    button(page, "Reply").click()
    page.get_by_label("Your answer").fill("Leave the rest")
    button(page.locator("dialog"), "Reply").click()
    crew.wait_for_merge(held, ["blocked", "passed"])


def test_agents_are_counted_and_sorted_by_need_floor_requests_by_turn_and_events_newest_first(bus, page):
    for name, lifecycle, health in [("ana", "idle", "healthy"), ("bo", "busy", "healthy"), ("cy", "busy", "unhealthy")]:
        AspClient(bus, name).register().post("heartbeat", lifecycle=lifecycle, health=health)
    for name in ["zed", "di"]:
        floor_request = {"conversationId": "c", "from": "joined", "to": "requesting-floor"}
        AspClient(bus, name).register().post("floor_change", **floor_request)
        bus.chief.ok("task", "add", f"After {name}")

    sign_in(page, bus.chief)
    visit(page, "agents")
    expect(page.locator("tbody tr a")).to_contain_text(["cy", "bo", "ana"])
    expect(page.get_by_role("button").filter(has_text="busy")).to_contain_text("2")
    visit(page, "floor")
    expect(page.locator("article a")).to_have_text(["zed", "di"])
    visit(page, "stream")
    expect(page.locator(".events li", has_text="After")).to_contain_text(["After di", "After zed"])


def test_a_new_task_needs_a_choice_of_repository_if_the_bus_serves_several(bus, repo, tmp_path, page):
    for project in (repo, Repo(tmp_path / "blog")):
        project.commit({CONFIG_FILE: f"repository = '{project.path.name}'"})
        bus.chief.at(project.path).ok("judge", "--until-idle")
    sign_in(page, bus.chief)
    expect(page.get_by_text("Nothing needs you")).to_be_visible()

    button(page, "Add a task").click()
    page.get_by_label("Title").fill("Write a post")
    expect(page.get_by_label("Branch and repository")).to_have_value("")
    page.get_by_label("Branch and repository").select_option(label="main in blog")
    page.get_by_label("Files").fill("post.md")
    page.get_by_label("Title").press("Enter")

    expect(page.locator("#toast")).to_have_text("Added t-1, for main in blog")
    assert bus.task("t-1")["repository"] == "blog"
    assert bus.task("t-1")["files"] == ["file:blog/post.md"]


def test_the_page_says_when_it_is_disconnected_and_reconnects_by_itself(bus, page):
    sign_in(page, bus.chief)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    bus.chief.ok("task", "add", "Before")
    expect(page.get_by_text("1 task open")).to_be_visible()
    assert requests == [], "the update should be pushed, with no request from the page"

    bus.crash()
    expect(page.get_by_role("alert")).to_contain_text("Disconnected from the bus")
    expect(button(page, "Add a task")).to_be_disabled()

    bus.start()
    bus.chief.ok("task", "add", "After")
    expect(page.get_by_text("2 tasks open")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)


def test_two_versions_of_a_prompt_are_shown_side_by_side(bus, page):
    (bus.home / "providers.toml").write_text("[echo]\ncommand = ['cat']")
    write_suite(bus.logs / "suite.yml", {"Hello": "kind"}, provider="echo")
    for manner in ["kind", "kind and brief", "curt"]:
        text = f"You answer customers.\nBe {manner}."
        bus.chief.run("prompt", "deploy", write_prompt(bus.logs, "reply", text, eval_suite="suite.yml"))
    sign_in(page, bus.chief)
    visit(page, "prompts")
    expect(page.locator(".prompt-version mark")).to_have_text(["Be kind and brief.", "Be curt."])
    expect(page.locator(".prompt-version .badge")).to_have_text(["live", "blocked"])
    save_screenshot(page, "prompts-compared")
    button(page, "right").last.click()
    expect(page.locator(".prompt-version mark")).to_have_text(["Be kind and brief.", "Be kind."])


def test_markup_in_any_field_stays_text(bus, page):
    markup = "<img/src=x/onerror=alert(1)><b>__proto__"
    asp = AspClient(bus, "ana", "agent", "guardrail")
    ana = bus.agent("ana")
    agent_id = f"ana:{markup}"
    asp.register(agentId=agent_id, name=markup, version=markup, capabilities=[markup], protocols=[markup])
    asp.post("heartbeat", agentId=agent_id, activity=markup, metrics={markup: markup})
    asp.post("floor_change", agentId=agent_id, conversationId=markup, role=markup, to="has-floor", **{"from": "joined"})
    asp.change("task", "working", agentId=agent_id, taskId=markup)
    asp.change("governance", "quarantined", agentId=agent_id, source="guardrail", reason=markup)
    ana.ok("task", "add", markup, "--criteria", markup, "--context", markup)
    ana.ok("task", "add", markup, "--after", "t-1")
    ana.ok("task", "claim", "t-1")
    ana.ok("task", "fail", "t-1", "--reason", markup)
    ana.ok("task", "claim", "t-1")
    ana.ok("task", "submit", "t-1", "--summary", markup)
    ana.ok("lease", "acquire", f"x:{markup}", "--ttl", "1h")
    option = f"{markup}: {markup} | {markup}"
    ana.ok("escalate", "--summary", markup, "--impact", markup, "--option", option, "--option", "no")
    ana.ok("usage", "record", "--model", markup, "--tokens-in", "1")
    bus.chief.refused("prompt", "deploy", write_prompt(bus.logs, "p", markup, changelog=markup))

    sign_in(page, bus.chief)
    for view in [*VIEWS, "task/t-1", "agent/" + page.evaluate("encodeURIComponent", agent_id)]:
        visit(page, view)
        expect(page.locator("main")).to_contain_text(markup)
        assert page.locator("main img, main b:text-is('__proto__')").count() == 0, view


def test_an_observer_cannot_decide_and_another_origin_cannot_act(bus, page):
    bus.agent("ana").ok("escalate", "--summary", "Ship?", "--impact", "All", "--option", "yes", "--option", "no")
    path = "/dashboard/call/escalation/decide"
    decision = json.dumps({"id": bus.escalations()[0]["escalation_id"], "label": "yes"})

    def post_decision(token, mode):
        request = {"url": bus.http_url + path, "body": decision, "token": token, "mode": mode}
        return page.evaluate(POST_FROM_PAGE, request)

    observer = AspClient(bus, "eve", "observer")
    page.goto(bus.http_url)
    page.get_by_label("token").fill(observer.token)
    button(page, "Sign in").click()
    expect(button(page, "Add a task")).to_be_disabled()
    expect(page.locator(".option")).to_have_count(0)
    assert post_decision(observer.token, "cors") == 403
    bus.chief.ok("token", "revoke", "eve")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()

    sign_in(page, bus.chief)
    chief_token = bus.stored_token("chief")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as other_site:
        threading.Thread(target=other_site.serve_forever, daemon=True).start()
        other_origin = f"http://127.0.0.1:{other_site.server_port}"
        page.goto(other_origin)
        assert post_decision(chief_token, "cors") == "blocked"
        assert post_decision(chief_token, "no-cors") == 0  # The browser hides the status of such a response.
        other_site.shutdown()

    headers = {"Authorization": f"Bearer {chief_token}", "Origin": other_origin}
    assert observer.request(path, decision.encode(), headers).status == 403
    assert "frame-ancestors 'none'" in observer.request("/").headers["Content-Security-Policy"]
    assert len(bus.escalations()) == 1


def test_every_view_fits_a_phone_and_a_desktop_both_empty_and_busy(bus, repo, page):
    sign_in(page, bus.chief.at(repo.path))
    check_views_fit(page, [*VIEWS, "review"], "empty")

    sample_crew.populate(bus, repo)
    visit(page, "needs")
    expect(page.get_by_text("is unreachable")).to_be_visible()
    check_views_fit(page, [*VIEWS, "task/t-6", "agent/codex-1"], "busy")


def test_the_cost_chart_and_an_agents_page_show_usage_trust_and_budgets(bus, page):
    ana = bus.agent("ana")
    bus.chief.ok("budget", "set", "--agent", "ana", "--tokens", "1000")
    ana.ok("decisions", "record", "<b>triage</b>", "--model", "plan", "--tokens-in", "900")
    bus.chief.ok("decisions", "mark", "d-1", "accepted")
    sign_in(page, bus.chief)
    visit(page, "cost")
    expect(page.locator(".tile", has_text="Cost")).to_contain_text("unknown")
    expect(page.locator(".bar-chart rect")).to_have_count(1)
    bus.chief.ok("price", "set", "plan", "--input", "10000", "--output", "0")
    expect(page.locator(".tile", has_text="Cost")).to_contain_text("$9.00")
    page.get_by_role("link", name="ana").first.click()
    expect(page.locator('section[data-key="Trust"]')).to_contain_text("<b>triage</b>100% of 1authoritative")
    expect(page.locator('section[data-key="Budgets"]')).to_contain_text("900 of 1K tokens")
    expect(page.locator('section[data-key="Definition"]')).to_contain_text("canCommitToRepo")


def write_task_tree(path, count):
    """Writes a file for `task import`, in which each task but the first waits for one earlier task."""
    lines = []
    for number in range(count):
        dependencies = [{"depends_on_id": f"b-{number // 2}", "type": "blocks"}] if number > 0 else []
        task = {"id": f"b-{number}", "title": f"Job {number}", "status": "open", "dependencies": dependencies}
        lines.append(json.dumps(task))
    path.write_text("\n".join(lines))


def test_with_a_thousand_agents_and_ten_thousand_tasks_only_one_page_of_rows_is_drawn(bus, page, tmp_path):
    def check_view(view, *, total, search):
        visit(page, view)
        expect(page.get_by_text(f"50 of {total}")).to_be_visible()
        assert page.locator("*").count() < 3_000
        if SCREENSHOTS:
            print(f"{view}: {page.evaluate(MEASURE_DRAW_TIME):.1f} ms to draw")
        page.get_by_role("searchbox").fill(search)
        expect(page.locator("tbody tr")).to_have_count(1)

    fleet = AspClient(bus, "fleet")
    events = [fleet.event("register", agentId=f"fleet:{number}", heartbeatIntervalSec=300) for number in range(1000)]
    assert fleet.batch(events).json["accepted"] == 1000

    tasks_file = tmp_path / "issues.jsonl"
    write_task_tree(tasks_file, 10_000)
    # On a busy machine, a debug build can answer so large a request with "try again".
    wait_until(lambda: bus.chief.run("task", "import", tasks_file).returncode != EXIT_UNAVAILABLE, 3 * TIMEOUT_SECONDS)

    sign_in(page, bus.chief)
    check_view("agents", total="1,000", search="fleet:999")
    check_view("tasks", total="10,000", search="Job 9999")


def test_the_demo_can_stay_running_with_its_dashboard(bus, page):
    demo = bus.chief.spawn(PROGRAM, "demo", "--stay", "--json")
    page.goto(json.loads(demo.first_line())["url"])
    expect(page.get_by_text("5 done")).to_be_visible()
    demo.stop()
    assert demo.wait() == 0
