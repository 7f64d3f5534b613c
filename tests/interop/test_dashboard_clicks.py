"""A click on the dashboard acts only on what the Chief has read, and acts once."""

from playwright.sync_api import expect

from asp_client import AspClient
from browser import button, confirm, sign_in, visit


def ask(agent, summary, *flags):
    agent.ok("escalate", "--summary", summary, "--impact", "Some", "--option", "yes", "--option", "no", *flags)


def open_questions(bus):
    return [asked["situation"]["summary"] for asked in bus.escalations()]


def point_at(page, target):
    """Moves the pointer to a button once that takes clicks, and returns its place."""
    expect(target).to_be_enabled()
    box = target.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    return box


def click_in_place(page, click_count=1):
    page.mouse.down(click_count=click_count)
    page.mouse.up(click_count=click_count)


def test_a_double_click_answers_one_question_and_an_arriving_card_takes_no_click(bus, page):
    ana = bus.agent("ana")
    for summary in ["First?", "Second?", "Third?"]:
        ask(ana, summary)
    sign_in(page, bus.chief)

    def yes_to(summary):
        return page.locator(".decision", has_text=summary).locator(".option").first

    # The second click comes after the page has learnt of the answer.
    point_at(page, yes_to("First?"))
    click_in_place(page)
    expect(page).to_have_title("(2) crewbus")
    click_in_place(page, click_count=2)
    click_in_place(page)
    expect(page.locator(".decision[inert]")).to_contain_text("First?")

    page.mouse.move(0, 0)
    expect(page.locator(".decision")).to_have_count(2)
    place = point_at(page, yes_to("Second?"))
    # A question that holds up a task is listed first.
    bus.chief.ok("task", "add", "Paint it")
    ana.claim()
    ask(ana, "Urgent?", "--task", "t-1")
    expect(page.locator(".decision").first).to_contain_text("Urgent?")
    assert abs(yes_to("Second?").bounding_box()["y"] - place["y"]) <= 1
    expect(yes_to("Second?")).to_be_enabled()
    click_in_place(page)
    expect(page).to_have_title("(2) crewbus")
    assert sorted(open_questions(bus)) == ["Third?", "Urgent?"]


def test_a_double_click_on_pause_does_not_resume(bus, page):
    AspClient(bus, "bo").register()
    sign_in(page, bus.chief)
    visit(page, "agent/bo")
    requests = []
    page.on("request", lambda request: requests.append(request.url.rsplit("/", 1)[1]))
    point_at(page, button(page, "Pause"))
    click_in_place(page)
    point_at(page, button(page, "Resume"))
    click_in_place(page, click_count=2)

    visit(page, "stream")
    button(page, "Pause").dblclick()
    expect(button(page, "Resume")).to_be_visible()
    assert [verb for verb in requests if verb in ("pause", "resume")] == ["pause"]


def test_ending_a_lease_ends_neither_the_next_holders_nor_those_that_share_it(bus, page):
    def holders():
        return sorted(lease["holder"] for lease in bus.chief.ok("lease", "list")["leases"])

    ana = bus.agent("ana")
    bo = bus.agent("bo")
    ana.ok("lease", "acquire", "port:1", "port:2", "--ttl", "1h")
    sign_in(page, bus.chief)
    visit(page, "files")
    button(page, "End lease").first.click()
    dialog = page.locator("dialog")
    expect(dialog).to_contain_text("port:2")
    ana.ok("lease", "release", "port:1", "port:2")
    bo.ok("lease", "acquire", "port:1", "--ttl", "1h", "--shared")
    button(dialog, "End lease").click()
    expect(dialog.get_by_role("alert")).not_to_be_empty()
    assert holders() == ["bo"]

    button(dialog, "Back").click()
    ana.ok("lease", "acquire", "port:1", "--ttl", "1h", "--shared")
    button(page.locator("tr", has=page.get_by_role("link", name="bo", exact=True)), "End lease").click()
    confirm(page, "End lease")
    assert holders() == ["ana"]


def test_a_late_confirmation_does_not_land_on_a_later_attempt(bus, page):
    ana = bus.agent("ana")
    bus.chief.ok("task", "add", "Paint it")
    ana.claim()
    sign_in(page, bus.chief)
    visit(page, "task/t-1")
    button(page, "Cancel task").click()
    dialog = page.locator("dialog")
    expect(dialog).to_contain_text("That ends ana's attempt")

    ana.ok("task", "fail", "t-1", "--reason", "No paint")
    bus.agent("bo").claim()
    button(dialog, "Cancel task").click()
    expect(dialog.get_by_role("alert")).not_to_be_empty()
    assert bus.task("t-1")["holder"] == "bo"


def test_a_late_confirmation_does_not_extend_a_budget_twice(bus, page):
    ana = bus.agent("ana")
    [budget] = bus.chief.ok("budget", "set", "--agent", "ana", "--tokens", "100")["budgets"]
    ana.ok("usage", "record", "--tokens-in", "100")
    sign_in(page, bus.chief)
    visit(page, "cost")
    button(page, "Extend").click()

    bus.chief.ok("budget", "extend", budget["id"])
    dialog = page.locator("dialog")
    button(dialog, "Extend").click()
    expect(dialog.get_by_role("alert")).to_contain_text("has changed since you read it")
    assert bus.chief.ok("budget", "list")["budgets"][0]["extra"] == 100


def test_an_irreversible_choice_is_confirmed_and_an_empty_answer_is_not_sent(bus, page):
    ana = bus.agent("ana")
    ask(ana, "Drop the table?", "--type", "irreversible_action_approval")
    bus.chief.ok("task", "add", "Paint it")
    ana.claim()
    question = "Which colour? " + "There are many to choose from. " * 20 + "Green, or blue?"
    ana.ok("task", "ask", "t-1", question)
    sign_in(page, bus.chief)
    expect(page.locator("main")).to_contain_text(question)

    page.locator(".decision", has_text="Drop the table?").locator(".option").first.click()
    dialog = page.locator("dialog")
    expect(dialog).to_contain_text("Drop the table?")
    assert "Drop the table?" in open_questions(bus)
    confirm(page, "yes")
    assert "Drop the table?" not in open_questions(bus)

    button(page, "Reply").click()
    page.get_by_label("Your answer").fill("  ")
    button(dialog, "Reply").click()
    expect(dialog.get_by_role("alert")).to_contain_text("Fill in")
    assert bus.task("t-1")["state"] == "blocked"


def test_a_request_whose_answer_is_lost_is_explained_and_acts_once_when_tried_again(bus, page):
    def lose_answer(route):
        route.fetch()
        route.abort()

    sign_in(page, bus.chief)
    page.route("**/delegation/add", lose_answer, times=1)
    button(page, "Add a task").click()
    page.get_by_label("Title").fill("Only once")
    button(page.locator("dialog"), "Add").click()
    expect(page.locator("dialog").get_by_role("alert")).to_contain_text("The bus cannot be reached")
    confirm(page, "Add")
    expect(page.locator("#toast")).to_have_text("Added t-1")
    assert len(bus.chief.ok("task", "list")["tasks"]) == 1
