"""Fixtures. A test that is `async def` needs `pytest.mark.anyio`."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support", "sessions", "asp", "outsiders")

import support  # noqa: E402
from local_model import serve  # noqa: E402
from sessions import Session  # noqa: E402


@pytest.fixture(autouse=True)
def environment(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> None:
    """Nothing of the developer's own bus or git settings reaches a test, or what it starts."""
    for name in list(os.environ):
        if name.startswith(("CREWBUS_", "GIT_")) and name != "CREWBUS_NATS_SERVER":
            monkeypatch.delenv(name)
    monkeypatch.setenv("CREWBUS_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("PATH", str(support.PROGRAM.parent), prepend=os.pathsep)
    monkeypatch.setenv("PYTHONPATH", str(support.ROOT / "bus/python/src"))


@pytest.fixture
def bus(environment: None, tmp_path: Path) -> Iterator[support.Bus]:
    """A running bus, in this test's `CREWBUS_HOME`."""
    assert support.PROGRAM.exists(), "run `cargo build`, or set CREWBUS_PROGRAM"
    with support.Bus(tmp_path / "home") as bus:
        yield bus


@pytest.fixture
def repo(environment: None, tmp_path: Path) -> support.Repo:
    return support.Repo(tmp_path / "repo")


@pytest.fixture
def project(bus: support.Bus, repo: support.Repo) -> support.Repo:
    """A repository with `a.txt` and `b.txt`, to which every harness is attached."""
    repo.commit({"a.txt": "a\n", "b.txt": "b\n", ".gitignore": "ignored.txt\n"})
    harnesses = [f"--harness={name}" for name in ("claude-code", "codex", "gemini")]
    bus.chief.at(repo.path).ok("init", "--yes", "--check", "test -f a.txt", *harnesses)
    repo.git("add", ".")
    repo.git("commit", "--quiet", "--message", "Attach")
    return repo


@pytest.fixture
def session(environment: None, tmp_path: Path) -> Iterator:
    """Starts a `Session`: `session(harness, directory, **variables)`."""
    started = []

    def start(harness, directory, **variables):
        started.append(Session(harness, directory, tmp_path, **variables))
        return started[-1]

    yield start
    for one in started:
        if one.process.returncode is None:
            one.kill()


@pytest.fixture(scope="module")
def local_model() -> Iterator[str]:
    """The address, `http://127.0.0.1:PORT`, of a real model named `smol`."""
    with serve() as address:
        yield address


@pytest.fixture
def anyio_backend() -> str:
    return "asyncio"
