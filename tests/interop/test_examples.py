"""The examples run as they are written, and the Python package and the release archive install."""

import os
import subprocess
import sys

from support import PROGRAM, ROOT

DEMO_TIMEOUT_SECONDS = 300


def test_the_python_agent_submits_every_ready_task(bus):
    bus.chief.add_task("Serve the site")
    bus.chief.add_task("Serve the docs")

    agent = bus.agent("ana").spawn(sys.executable, ROOT / "examples/python_agent.py")

    assert agent.wait() == 0, agent.stderr
    assert agent.stderr == ""
    assert agent.stdout == "Submitted t-1: Serve the site\nSubmitted t-2: Serve the docs\n"
    assert [task["state"] for task in bus.chief.ok("task", "list")["tasks"]] == ["verifying", "verifying"]
    assert bus.chief.ok("lease", "list")["leases"] == []


def test_the_rust_agent_submits_a_task(bus):
    bus.chief.add_task("Read this")

    agent = bus.agent("ana").spawn(PROGRAM.parent / "examples/rust_agent", CREWBUS_URL=bus.url)

    assert agent.wait() == 0, agent.stderr
    assert agent.stderr == ""
    assert agent.stdout == "submitted t-1\n"
    assert bus.task("t-1")["state"] == "verifying"
    assert bus.agent_status("ana")["lifecycle"] == "offline"


def test_a_bare_nats_client_leases_a_port_or_learns_who_holds_it(bus):
    def start_example():
        # With an empty PYTHONPATH, the example cannot import our client.
        example = ROOT / "examples/bare_nats.py"
        return bus.agent("ana").spawn(sys.executable, example, CREWBUS_URL=bus.url, PYTHONPATH="")

    first = start_example()
    assert first.wait() == 0, first.stderr
    assert first.stderr == ""
    assert first.stdout == "ana holds port:8080 with fence 1\n"

    bus.agent("bo").ok("lease", "acquire", "port:8080", "--ttl", "10m")
    second = start_example()
    assert second.wait() == 1
    assert "port:8080 is leased to bo" in second.stderr


def test_the_wheel_installs_with_its_types_and_licence(tmp_path):
    site = tmp_path / "site"
    offline = ["--no-deps", "--no-index", "--disable-pip-version-check"]

    def python(*arguments):
        env = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.check_output([sys.executable, *arguments], env=env, text=True)

    python("-m", "pip", "wheel", *offline, "--no-build-isolation", "--wheel-dir", tmp_path, ROOT / "bus/python")
    [wheel] = tmp_path.glob("crewbus-*-py3-none-any.whl")
    python("-m", "pip", "install", *offline, "--target", site, wheel)

    assert python("-c", "import crewbus; print(crewbus.__file__)") == f"{site}/crewbus/__init__.py\n"
    assert (site / "crewbus/py.typed").exists()
    [licence] = site.glob("crewbus-*.dist-info/licenses/LICENSE")
    assert licence.read_text() == (ROOT / "LICENSE").read_text()


def test_the_release_archive_unpacks_and_runs_the_demo_outside_the_checkout(tmp_path):
    env = os.environ | {"CREWBUS_PROGRAM": str(PROGRAM), "CARGO_TARGET_DIR": str(tmp_path)}
    archive = subprocess.check_output([ROOT / "packaging/archive"], env=env, text=True).strip()

    prefix = tmp_path / "prefix"
    prefix.mkdir()
    subprocess.run(["tar", "-xzf", archive, "-C", prefix, "--strip-components", "1"], check=True)

    assert "lease" in (prefix / "share/zsh/site-functions/_crewbus").read_text()
    subprocess.run(["bash", "-n", prefix / "share/bash-completion/completions/crewbus"], check=True)
    demo = [prefix / "bin/crewbus", "demo"]
    subprocess.run(demo, cwd=tmp_path, stdin=subprocess.DEVNULL, timeout=DEMO_TIMEOUT_SECONDS, check=True)
