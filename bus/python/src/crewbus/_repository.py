"""Files as resources, under the same names as the command line gives them."""

import os
import subprocess
import tomllib
from pathlib import Path

from ._error import invalid

CONFIG = ".crewbus/config.toml"


def file_resource(path: str | os.PathLike[str]) -> str:
    """The resource for a path or glob in a git repository, from the current directory. It need not exist."""
    if not os.fspath(path):
        raise invalid("path", "it cannot be empty")
    full = Path(path).resolve()
    directory = next(above for above in (full, *full.parents) if above.is_dir())
    top = Path(_git(directory, "rev-parse", "--show-toplevel")).resolve()
    slash = "/" if full == directory or os.fspath(path).endswith("/") else ""
    return f"file:{repository_id(directory)}/{full.relative_to(top).as_posix()}{slash}"


def repository_id(directory: str | os.PathLike[str] = ".") -> str:
    """What a repository's worktrees and clones have in common: the name in its settings, or else its root commit."""
    common = Path(_git(directory, "rev-parse", "--path-format=absolute", "--git-common-dir"))
    own_tree = common.parent if common.name == ".git" else Path(_git(directory, "rev-parse", "--show-toplevel"))
    try:
        config = tomllib.loads((own_tree / CONFIG).read_text("utf-8-sig"))
    except FileNotFoundError:
        config = {}
    except (OSError, ValueError) as error:
        raise invalid(CONFIG, str(error)) from None
    if "repository" in config:
        return str(config["repository"]).lower()
    if (kept := common / "crewbus/root").is_file():
        return kept.read_text().strip()
    if (common / "shallow").exists():
        raise invalid("path", f'a shallow clone has no root commit to be known by; put repository = "NAME" in {CONFIG}')
    base = str(config.get("base", "HEAD"))
    return _git(common, "rev-list", "--first-parent", "--max-parents=0", "--end-of-options", base, "--")


def _git(directory: str | os.PathLike[str], *arguments: str) -> str:
    done = subprocess.run(["git", "-C", directory, *arguments], capture_output=True, stdin=subprocess.DEVNULL)
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()
        raise invalid("path", f"{os.fspath(directory)} is not in a git repository that has a commit ({said})")
    return os.fsdecode(done.stdout).removesuffix("\n")
