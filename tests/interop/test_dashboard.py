"""The dashboard in real Chromium. With SCREENSHOTS=DIRECTORY, one test saves a picture of every view there."""

import http.server
import json
import os
import shutil
import threading

import pytest
from playwright.sync_api import expect, sync_playwright

import scene
from asp import Client
from support import PATIENCE, PROGRAM, until
from vendor import write_prompt, write_suite

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
VIEWS = ["needs", "agents", "tasks", "files", "cost", "prompts", "floor", "stream"]
TIME_TO_DRAW = """async () => {
    const [{ store }, began] = [await import("/dashboard/page/store.js"), performance.now()];
    for (let n = 0; n < 50; n++) store.draw(), document.body.offsetHeight;
    return (performance.now() - began) / 50;
}"""
expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture
def page(bus):
    """It fails the test on a script error, a breach of the page's policy, or a request to anywhere else."""
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert program, "this test needs Chromium; on Debian: apt-get install chromium"
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=FLAGS) as browser:
        page, faults = browser.new_page(viewport={"width": 1280, "height": 860}), []
        page.set_default_timeout(PATIENCE * 1000)
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
        yield page
        assert faults == []


def sign_in(page, caller):
    page.goto(url := caller.ok("dashboard")["url"])
    expect(page.locator("#connection")).to_have_text("Live")
    return url


def visit(page, view):
    page.evaluate("view => { location.hash = `#/${view}` }", view)
    expect(page.locator(f'main[data-key="#/{view}"] h1')).to_be_visible()
    expect(page.get_by_text("Loading…")).to_have_count(0)


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def test_the_chief_sees_an_agent_go_unreachable_answers_a_question_and_sees_the_task_resume(bus, repo, page):
    url = sign_in(page, chief := bus.chief.at(repo.path))
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    assert "ticket" not in page.url and (bus.home / "tokens/main/chief").read_text() not in url
    Client(bus, "bo").register(1)
    expect(page.locator("section", has_text="Stuck agents")).to_contain_text("bo is unreachable")
    button(page, "Dismiss").click()

    button(page, "Add a task").click()
    page.get_by_label("Title").fill("Port the export")
    page.get_by_label("Files").fill("out.txt")
    page.get_by_label("Title").press("Enter")
    script = """grep -o 'Note: .*' > out.txt || crewbus escalate --task t-1 --summary 'Drop XML?' --impact 'Two days' \\
        --option 'drop: Remove it' --option 'keep: Port it'"""
    chief.spawn(PROGRAM, "work", "ana", "--chief", "--", "sh", "-c", script)
    page.get_by_label("Note").fill("Nobody uses it")
    expect(page).to_have_title("(1) crewbus")
    bus.agent("cy").ok("lease", "acquire", "port:1")
    page.get_by_label("Note").press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#toast")).to_have_text("Decided: drop")
    visit(page, "task/t-1")
    expect(page.locator(".heading .badge")).to_have_text("verifying")
    assert repo.git("show", f"{bus.task('t-1')['submission']['commit']}:out.txt") == "Note: Nobody uses it"

    page.evaluate("sessionStorage.clear()")
    page.goto(url)
    expect(page.get_by_role("alert")).to_contain_text("has been used")


def test_the_chief_can_verify_pause_quarantine_and_cancel(bus, repo, page):
    scene.busy(bus, repo)
    sign_in(page, bus.chief)
    button(page, "Pass").click()
    page.get_by_label("What you saw").fill("I tried it")
    button(page.locator("dialog"), "Pass").click()
    until(lambda: bus.task("t-6")["state"] == "done")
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


def test_agents_are_counted_and_come_by_need_a_floor_by_turn_and_events_newest_first(bus, page):
    for name, lifecycle, health in [("ana", "idle", "healthy"), ("bo", "busy", "healthy"), ("cy", "busy", "unhealthy")]:
        Client(bus, name).register().post("heartbeat", lifecycle=lifecycle, health=health)
    for name in "zed", "di":
        asking = {"conversationId": "c", "from": "joined", "to": "requesting-floor"}
        Client(bus, name).register().post("floor_change", **asking)
        bus.chief.ok("task", "add", f"After {name}")
    sign_in(page, bus.chief)
    visit(page, "agents")
    expect(page.locator("tbody tr a")).to_contain_text(["cy", "bo", "ana"])
    expect(page.get_by_role("button").filter(has_text="busy")).to_contain_text("2")
    visit(page, "floor")
    expect(page.locator("article a")).to_have_text(["zed", "di"])
    visit(page, "stream")
    expect(page.locator(".events li", has_text="After")).to_contain_text(["After di", "After zed"])


def test_it_says_when_it_is_disconnected_and_comes_back_by_itself(bus, page):
    sign_in(page, bus.chief)
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    bus.chief.ok("task", "add", "Before")
    expect(page.get_by_text("1 task open")).to_be_visible()
    assert requests == [], "it is told, and does not ask"
    bus.crash()
    expect(page.get_by_role("alert")).to_contain_text("Disconnected from the bus")
    expect(button(page, "Add a task")).to_be_disabled()
    bus.start()
    bus.chief.ok("task", "add", "After")
    expect(page.get_by_text("2 tasks open")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)


def test_two_versions_of_a_prompt_stand_side_by_side(bus, page):
    (bus.home / "providers.toml").write_text("[echo]\ncommand = ['cat']")
    write_suite(bus.logs / "suite.yml", {"Hello": "kind"}, provider="echo")
    for manner in "kind", "kind and brief", "curt":
        text = f"You answer customers.\nBe {manner}."
        bus.chief.run("prompt", "deploy", write_prompt(bus.logs, "reply", text, eval_suite="suite.yml"))
    sign_in(page, bus.chief)
    visit(page, "prompts")
    expect(page.locator(".version mark")).to_have_text(["Be kind and brief.", "Be curt."])
    expect(page.locator(".version .badge")).to_have_text(["live", "blocked"])
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=f"{folder}/prompts-compared.png", full_page=True)
    button(page, "right").last.click()
    expect(page.locator(".version mark")).to_have_text(["Be kind and brief.", "Be kind."])


def test_markup_in_any_field_stays_text(bus, page):
    evil = "<img/src=x/onerror=alert(1)><b>__proto__"
    asp, ana = Client(bus, "ana", "agent", "guardrail"), bus.agent("ana")
    id = f"ana:{evil}"
    asp.register(agentId=id, name=evil, version=evil, capabilities=[evil], protocols=[evil])
    asp.post("heartbeat", agentId=id, activity=evil, metrics={evil: evil})
    asp.post("floor_change", agentId=id, conversationId=evil, role=evil, to="has-floor", **{"from": "joined"})
    asp.change("task", "working", agentId=id, taskId=evil)
    asp.change("governance", "quarantined", agentId=id, source="guardrail", reason=evil)
    ana.ok("task", "add", evil, "--criteria", evil, "--context", evil)
    ana.ok("task", "add", evil, "--after", "t-1")
    ana.ok("task", "claim", "t-1")
    ana.ok("task", "fail", "t-1", "--reason", evil)
    ana.ok("task", "claim", "t-1")
    ana.ok("task", "submit", "t-1", "--summary", evil)
    ana.ok("lease", "acquire", f"x:{evil}", "--ttl", "1h")
    ana.ok("escalate", "--summary", evil, "--impact", evil, "--option", f"{evil}: {evil} | {evil}", "--option", "no")
    ana.ok("usage", "record", "--model", evil, "--tokens-in", "1")
    bus.chief.refused("prompt", "deploy", write_prompt(bus.logs, "p", evil, changelog=evil))
    sign_in(page, bus.chief)
    for view in [*VIEWS, "task/t-1", "agent/" + page.evaluate("encodeURIComponent", id)]:
        visit(page, view)
        expect(page.locator("main")).to_contain_text(evil)
        assert page.locator("main img, main b:text-is('__proto__')").count() == 0, view


def test_an_observer_cannot_decide_and_another_origin_cannot_act(bus, page):
    bus.agent("ana").ok("escalate", "--summary", "Ship?", "--impact", "All", "--option", "yes", "--option", "no")
    decision = json.dumps({"id": bus.questions()[0]["escalation_id"], "label": "yes"})
    eve, address = Client(bus, "eve", "observer"), f"{bus.http_url}/dashboard/call/escalation/decide"
    page.goto(bus.http_url)
    page.get_by_label("token").fill(eve.token)
    button(page, "Sign in").click()
    expect(button(page, "Add a task")).to_be_disabled()
    expect(page.locator(".option")).to_have_count(0)
    send = """([address, body, token, mode]) =>
        fetch(address, { method: "POST", body, mode, headers: { Authorization: `Bearer ${token}` } })
            .then((response) => response.status, () => "blocked")"""
    assert page.evaluate(send, [address, decision, eve.token, "cors"]) == 403
    bus.chief.ok("token", "revoke", "eve")
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()

    sign_in(page, bus.chief)
    token = (bus.home / "tokens/main/chief").read_text()
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as elsewhere:
        threading.Thread(target=elsewhere.serve_forever, daemon=True).start()
        page.goto(origin := f"http://127.0.0.1:{elsewhere.server_port}")
        assert [page.evaluate(send, [address, decision, token, mode]) for mode in ("cors", "no-cors")] == ["blocked", 0]
        elsewhere.shutdown()
    headers = {"Authorization": f"Bearer {token}", "Origin": origin}
    assert eve.request("/dashboard/call/escalation/decide", decision.encode(), headers).status == 403
    assert "frame-ancestors 'none'" in eve.request("/").headers["Content-Security-Policy"]
    assert len(bus.questions()) == 1


def test_every_view_fits_a_phone_and_a_desk_both_empty_and_busy(bus, repo, page):
    def look(name, views):
        for width, scheme in (1280, "light"), (1280, "dark"), (375, "light"):
            page.set_viewport_size({"width": width, "height": 860})
            page.emulate_media(color_scheme=scheme)
            for view in views:
                visit(page, view)
                assert page.evaluate("document.documentElement.scrollWidth") <= width, view
                if directory := os.environ.get("SCREENSHOTS"):
                    page.screenshot(
                        path=f"{directory}/{name}-{view.split('/')[0]}-{width}-{scheme}.png", full_page=True
                    )

    sign_in(page, bus.chief.at(repo.path))
    look("empty", VIEWS)
    scene.busy(bus, repo)
    visit(page, "needs")
    expect(page.get_by_text("is unreachable")).to_be_visible()
    look("busy", [*VIEWS, "task/t-6", "agent/codex-1"])


def test_the_cost_chart_and_an_agents_page_show_usage_trust_and_budgets(bus, page):
    ana = bus.agent("ana")
    bus.chief.ok("budget", "set", "--agent", "ana", "--tokens", "1000")
    ana.ok("decisions", "record", "<b>triage</b>", "--model", "plan", "--tokens-in", "900")
    bus.chief.ok("decisions", "mark", "d-1", "accepted")
    sign_in(page, bus.chief)
    visit(page, "cost")
    expect(page.locator(".tile", has_text="Cost")).to_contain_text("unknown")
    expect(page.locator(".bars rect")).to_have_count(1)
    bus.chief.ok("price", "set", "plan", "--input", "10000", "--output", "0")
    expect(page.locator(".tile", has_text="Cost")).to_contain_text("$9.00")
    page.get_by_role("link", name="ana").first.click()
    expect(page.locator('section[data-key="Trust"]')).to_contain_text("<b>triage</b>100% of 1authoritative")
    expect(page.locator('section[data-key="Budgets"]')).to_contain_text("900 of 1K tokens")
    expect(page.locator('section[data-key="Definition"]')).to_contain_text("canCommitToRepo")


def test_a_thousand_agents_and_ten_thousand_tasks_draw_only_what_is_on_show(bus, page, tmp_path):
    fleet = Client(bus, "fleet")
    assert (
        fleet.batch(
            [fleet.event("register", agentId=f"fleet:{n}", heartbeatIntervalSec=300) for n in range(1000)]
        ).json["accepted"]
        == 1000
    )
    after = lambda n: [{"depends_on_id": f"b-{n // 2}", "type": "blocks"}] if n else []  # noqa: E731
    lines = (
        json.dumps({"id": f"b-{n}", "title": f"Job {n}", "status": "open", "dependencies": after(n)})
        for n in range(10_000)
    )
    (tmp_path / "issues.jsonl").write_text("\n".join(lines))
    # On a crowded machine a debug build can answer so large a request with "try again".
    until(lambda: bus.chief.run("task", "import", tmp_path / "issues.jsonl").returncode != 4, 3 * PATIENCE)
    sign_in(page, bus.chief)
    for view, total, sought in ("agents", "1,000", "fleet:999"), ("tasks", "10,000", "Job 9999"):
        visit(page, view)
        expect(page.get_by_text(f"50 of {total}")).to_be_visible()
        assert page.locator("*").count() < 3_000
        if os.environ.get("SCREENSHOTS"):
            print(f"{view}: {page.evaluate(TIME_TO_DRAW):.1f} ms to draw")
        page.get_by_role("searchbox").fill(sought)
        expect(page.locator("tbody tr")).to_have_count(1)


def test_the_demo_can_stay_running_with_its_dashboard(bus, page):
    demo = bus.chief.spawn(PROGRAM, "demo", "--stay", "--json")
    page.goto(json.loads(demo.first_line())["url"])
    expect(page.get_by_text("5 done")).to_be_visible()
    demo.stop()
    assert demo.wait() == 0
