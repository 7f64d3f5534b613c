"""The fixtures that the test files share. A test that is `async def` needs `pytest.mark.anyio`."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Page

# A failed `assert` in these modules shows its values, as one in a test does. This must come before they are imported.
pytest.register_assert_rewrite("support", "fake_session", "asp_client", "mcp_client", "browser")

import support  # noqa: E402
from browser import open_page  # noqa: E402
from fake_session import FakeSession  # noqa: E402
from local_model import serve  # noqa: E402


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    """Keeps the developer's own bus and git settings away from a test, and from the programs that it starts."""
    for name in list(os.environ):
        if name.startswith(("CREWBUS_", "GIT_")) and name != "CREWBUS_NATS_SERVER":
            monkeypatch.delenv(name)
    monkeypatch.setenv("CREWBUS_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("PATH", str(support.PROGRAM.parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(support.ROOT / "bus/python/src"))


@pytest.fixture
def bus(isolated_environment: None, tmp_path: Path) -> Iterator[support.Bus]:
    """A running bus, in this test's `CREWBUS_HOME`."""
    assert support.PROGRAM.exists(), "run `cargo build`, or set CREWBUS_PROGRAM"
    with support.Bus(tmp_path / "home") as bus:
        yield bus


@pytest.fixture
def repo(isolated_environment: None, tmp_path: Path) -> support.Repo:
    """A git repository in which `crewbus init` has not run."""
    return support.Repo(tmp_path / "repo")


@pytest.fixture
def page(bus: support.Bus) -> Iterator[Page]:
    """A tab of real Chromium, for the dashboard of `bus`."""
    with open_page() as page:
        yield page


@pytest.fixture
def project(bus: support.Bus, repo: support.Repo) -> support.Repo:
    """A repository with `a.txt` and `b.txt`, in which `crewbus init` has attached every harness."""
    repo.commit({"a.txt": "a\n", "b.txt": "b\n", ".gitignore": "ignored.txt\n"})
    harnesses = [f"--harness={name}" for name in ("claude-code", "codex", "gemini")]
    bus.chief.at(repo.path).ok("init", "--yes", "--check", "test -f a.txt", *harnesses)
    repo.git("add", ".")
    repo.git("commit", "--quiet", "--message", "Attach")
    return repo


@pytest.fixture
def start_session(isolated_environment: None, tmp_path: Path) -> Iterator[Callable[..., FakeSession]]:
    """`start_session(harness, directory, **variables)` starts a `FakeSession`, which ends with the test."""
    sessions = []

    def start(harness, directory, **variables):
        session = FakeSession(harness, directory, tmp_path, **variables)
        sessions.append(session)
        return session

    yield start
    for session in sessions:
        if session.process.returncode is None:
            session.kill()


@pytest.fixture(scope="module")
def local_model() -> Iterator[str]:
    """The address, `http://127.0.0.1:PORT`, of a real model named `smol`."""
    with serve() as address:
        yield address


@pytest.fixture
def anyio_backend() -> str:
    """Has the async tests run on asyncio only."""
    return "asyncio"
