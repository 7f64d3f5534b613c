"""The examples run as they are written, and the package installs."""

import os
import subprocess
import sys

from support import PROGRAM, ROOT


def test_the_python_agent_submits_every_ready_task(bus):
    for title in "Serve the site", "Serve the docs":
        bus.chief.ok("task", "add", title)
    agent = bus.agent("ana").spawn(sys.executable, ROOT / "examples/python_agent.py")
    assert (agent.wait(), agent.stderr) == (0, "")
    assert agent.stdout == "Submitted t-1: Serve the site\nSubmitted t-2: Serve the docs\n"
    assert [task["state"] for task in bus.chief.ok("task", "list")["tasks"]] == ["verifying", "verifying"]
    assert bus.chief.ok("lease", "list")["leases"] == []


def test_the_rust_agent_submits_a_task(bus):
    bus.chief.ok("task", "add", "Read this")
    agent = bus.agent("ana").spawn(PROGRAM.parent / "examples/rust_agent", CREWBUS_URL=bus.url)
    assert (agent.wait(), agent.stdout, agent.stderr) == (0, "submitted t-1\n", "")
    assert (bus.task("t-1")["state"], bus.snapshot("ana")["lifecycle"]) == ("verifying", "offline")


def test_a_bare_nats_client_leases_a_port_or_hears_who_has_it(bus):
    def run():
        return bus.agent("ana").spawn(
            sys.executable, ROOT / "examples/bare_nats.py", CREWBUS_URL=bus.url, PYTHONPATH=""
        )

    first = run()
    assert (first.wait(), first.stdout, first.stderr) == (0, "ana holds port:8080 with fence 1\n", "")
    bus.agent("bo").ok("lease", "acquire", "port:8080", "--ttl", "10m")
    second = run()
    assert second.wait() == 1
    assert "port:8080 is leased to bo" in second.stderr


def test_the_wheel_installs_with_its_types_and_licence(tmp_path):
    def python(*arguments):
        env = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.run([sys.executable, *arguments], env=env, check=True, stdout=subprocess.PIPE, text=True)

    site, offline = tmp_path / "site", ["--no-deps", "--no-index", "--disable-pip-version-check"]
    python("-m", "pip", "wheel", *offline, "--no-build-isolation", "--wheel-dir", tmp_path, ROOT / "bus/python")
    (wheel,) = tmp_path.glob("crewbus-*-py3-none-any.whl")
    python("-m", "pip", "install", *offline, "--target", site, wheel)
    assert python("-c", "import crewbus; print(crewbus.__file__)").stdout == f"{site}/crewbus/__init__.py\n"
    assert (site / "crewbus/py.typed").exists()
    (licence,) = site.glob("crewbus-*.dist-info/licenses/LICENSE")
    assert licence.read_text() == (ROOT / "LICENSE").read_text()


def test_the_release_archive_unpacks_and_runs_the_demo_outside_the_checkout(tmp_path):
    env, options = (
        os.environ | {"CREWBUS_PROGRAM": str(PROGRAM), "CARGO_TARGET_DIR": str(tmp_path)},
        {"check": True, "text": True},
    )
    archive = subprocess.run([ROOT / "packaging/archive"], env=env, stdout=subprocess.PIPE, **options).stdout
    (prefix := tmp_path / "prefix").mkdir()
    subprocess.run(["tar", "-xzf", archive.strip(), "-C", prefix, "--strip-components", "1"], **options)
    assert "lease" in (prefix / "share/zsh/site-functions/_crewbus").read_text()
    subprocess.run(["bash", "-n", prefix / "share/bash-completion/completions/crewbus"], **options)
    subprocess.run([prefix / "bin/crewbus", "demo"], cwd=tmp_path, stdin=subprocess.DEVNULL, timeout=300, **options)
