"""A home and a repository that an earlier release has left carry on. `tests/samples/homes/make` describes them."""

import tarfile

import pytest

from support import PROGRAM, ROOT, Bus, Repo, wait_until

SAMPLE = ROOT / "tests/samples/homes/8bedb38.tar.xz"
# Where the sample was made. Git's records of its worktrees name this path.
SAMPLE_ROOT = "/tmp/crewbus-sample"
# The attempt goes on only if it has the old one's commit, and if its brief says where the uncommitted file is.
AGENT = "test -e four && git show $(grep -o 'refs/crewbus/leftovers/[^`]*'):notes > notes"


@pytest.fixture
def shop(isolated_environment, tmp_path) -> Repo:
    with tarfile.open(SAMPLE) as archive:
        archive.extractall(tmp_path, filter="tar")
    for link in [*tmp_path.glob("home/worktrees/*/*/.git"), *tmp_path.glob("shop/.git/worktrees/*/gitdir")]:
        link.write_text(link.read_text().replace(SAMPLE_ROOT, str(tmp_path)))
    repo = Repo.existing(tmp_path / "shop")
    # The index has the times of the files as they were before they were archived.
    repo.git("update-index", "--refresh")
    return repo


def start_crew(bus: Bus, shop: Repo) -> None:
    chief = bus.chief.at(shop.path)
    chief.spawn(PROGRAM, "--chief", "judge")
    chief.spawn(PROGRAM, "--chief", "work", "ana", "--", "sh", "-c", AGENT)


@pytest.mark.parametrize("is_crew_running", [False, True])
def test_the_open_offer_ships_and_the_attempt_under_way_goes_on(shop, tmp_path, is_crew_running):
    old_tip = shop.git("rev-parse", "main")
    with Bus(tmp_path / "home") as bus:
        chief = bus.chief.at(shop.path)
        [old_offer] = bus.escalations()
        if is_crew_running:
            start_crew(bus, shop)
            wait_until(lambda: bus.task("t-4")["state"] == "done")
            # This keeps the bus from replacing the old offer with one that has `t-4` too.
            chief.add_task("Five", "--to", "chief")

        assert not chief.ok("decide", old_offer["escalation_id"], "merge").get("problems")
        assert shop.git("log", "--format=%s", f"{old_tip}..main").splitlines() == ["three", "two"]
        assert shop.git("diff", "--name-only", old_tip, "main").split() == ["three", "two"]

        if not is_crew_running:
            start_crew(bus, shop)
        wait_until(lambda: bus.task("t-4")["state"] == "done")
        offer = chief.ok("ship")
        assert [task["id"] for task in offer["tasks"]] == ["t-4"]
        chief.ok("decide", offer["escalation"]["escalation_id"], "merge")

    assert shop.git("ls-files").split() == [".crewbus/config.toml", "four", "mine", "notes", "one", "three", "two"]
    assert (shop.path / "notes").read_text() == "uncommitted\n"
