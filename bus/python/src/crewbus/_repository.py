"""Names files and repositories as resources, exactly as the command line does."""

import os
import subprocess
import tomllib
from pathlib import Path

from ._error import invalid
from ._json import Json

CONFIG_PATH = ".crewbus/config.toml"


def file_resource(path: str | os.PathLike[str]) -> str:
    """The resource for a path or glob in a git repository, relative to the current directory. It need not exist."""
    if not os.fspath(path):
        raise invalid("path", "it cannot be empty")

    absolute = Path(path).resolve()
    nearest_directory = next(candidate for candidate in (absolute, *absolute.parents) if candidate.is_dir())
    worktree = Path(_git(nearest_directory, "rev-parse", "--show-toplevel")).resolve()
    repository = repository_id(nearest_directory)

    resource = f"file:{repository}/{absolute.relative_to(worktree).as_posix()}"
    is_directory = absolute == nearest_directory or os.fspath(path).endswith("/")
    return f"{resource}/" if is_directory else resource


def repository_id(directory: str | os.PathLike[str] = ".") -> str:
    """The id that all worktrees and clones of a repository share: the name in its settings, or else its root commit."""
    git_directory = Path(_git(directory, "rev-parse", "--path-format=absolute", "--git-common-dir"))
    # The settings are those of the main worktree, if there is one.
    if git_directory.name == ".git":
        config = _read_config(git_directory.parent)
    else:
        config = _read_config(Path(_git(directory, "rev-parse", "--show-toplevel")))
    if "repository" in config:
        return str(config["repository"]).lower()

    # The command line saves the root commit here once it has found it.
    saved_root = git_directory / "crewbus/root"
    if saved_root.is_file():
        return saved_root.read_text().strip()

    if (git_directory / "shallow").exists():
        advice = f'put repository = "NAME" in {CONFIG_PATH}'
        raise invalid("path", f"a shallow clone has no root commit to identify it; {advice}")
    base = str(config.get("base", "HEAD"))
    return _git(git_directory, "rev-list", "--first-parent", "--max-parents=0", "--end-of-options", base, "--")


def _read_config(worktree: Path) -> Json:
    try:
        return tomllib.loads((worktree / CONFIG_PATH).read_text("utf-8-sig"))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        raise invalid(CONFIG_PATH, str(error)) from None


def _git(directory: str | os.PathLike[str], *arguments: str) -> str:
    result = subprocess.run(["git", "-C", directory, *arguments], capture_output=True, stdin=subprocess.DEVNULL)
    if result.returncode != 0:
        stderr = result.stderr.decode(errors="replace").strip()
        raise invalid("path", f"{os.fspath(directory)} is not in a git repository that has a commit ({stderr})")
    return os.fsdecode(result.stdout).removesuffix("\n")
