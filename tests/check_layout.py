"""Checks two house rules in the Rust code, which no compiler lint covers.

1. No import cycle between sibling modules. A child may use what its parent defines.
2. One binding for each `let`: no tuple or array that is built only to be taken apart.

Cargo itself forbids a cycle between crates. `.ci/run` runs this script.
"""

import graphlib
import re
import subprocess
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

COMMENTS_AND_LITERALS = re.compile(r"""//[^\n]*|\br(#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'""", re.S)
USE_STATEMENT = re.compile(r"\buse ([^;]+);")
INLINE_PATH = re.compile(r"\b(?:crate|super)(?:::\w+)+")
TEST_MODULE = re.compile(r"#\[cfg\(test\)\]\s*mod \w+ \{")
# The start of `let (a, b) = (` or `let [a, b] = [`, or of the same without `let`.
PARALLEL_BINDING = re.compile(r"(?:\blet |^ *)[(\[][^=;{}]*,[^=;{}]*[)\]](?::[^=;]+)? =\s+[(\[]", re.M)

# A module or an item, from the root of its crate, such as ("judge", "queue").
ModulePath = tuple[str, ...]


@dataclass
class Module:
    # Every path that the module's code names, as it is written.
    references: list[ModulePath] = field(default_factory=list)
    # The paths of its `use` statements, by the name that each brings in.
    imports: dict[str, ModulePath] = field(default_factory=dict)


def code_of(file: Path) -> str:
    """The file's text without comments and literals. Line numbers stay the same."""
    return COMMENTS_AND_LITERALS.sub(lambda found: "\n" * found[0].count("\n"), file.read_text())


def expand_use(tree: str) -> Iterator[tuple[str, ModulePath]]:
    """Each name that a `use` tree brings in, with its path: `a::{b, c as d}` gives b and d."""
    prefixes: list[list[str]] = [[]]
    path: list[str] = []
    alias = None
    for token in re.findall(r"as \w+|\w+|[{},*]", tree + ","):
        if token == "{":
            prefixes.append(prefixes[-1] + path)
            path = []
        elif token in ",}":
            if path:
                whole = tuple(prefixes[-1] + ([] if path == ["self"] else path))
                yield alias or whole[-1], whole
            path = []
            alias = None
            if token == "}":
                prefixes.pop()
        elif token.startswith("as "):
            alias = token.removeprefix("as ")
        else:
            path.append(token)


def read_module(file: Path) -> Module:
    code = TEST_MODULE.split(code_of(file))[0]
    module = Module()
    for tree in USE_STATEMENT.findall(code):
        for name, path in expand_use(tree):
            module.imports[name] = path
            module.references.append(path)
    for written in INLINE_PATH.findall(USE_STATEMENT.sub("", code)):
        module.references.append(tuple(written.split("::")))
    return module


def read_crate(directory: Path) -> dict[ModulePath, Module]:
    modules = {}
    for file in directory.rglob("*.rs"):
        parts = file.relative_to(directory).with_suffix("").parts
        if "tests" not in parts:
            is_folder_itself = parts[-1] == "mod" or parts in [("lib",), ("main",)]
            modules[parts[:-1] if is_folder_itself else parts] = read_module(file)
    return modules


def defining_module(crate: dict[ModulePath, Module], start: ModulePath, path: ModulePath) -> ModulePath:
    """The module that defines what `path` means inside `start`. It follows re-exports."""
    current = start
    for position, segment in enumerate(path):
        if segment == "crate":
            current = ()
        elif segment == "super":
            current = current[:-1]
        elif (*current, segment) in crate:
            current = (*current, segment)
        elif segment != "self":
            imported = crate[current].imports.get(segment) if position > 0 else None
            if imported is None:
                break
            return defining_module(crate, current, imported + path[position + 1 :])
    return current


def find_cycle(crate: dict[ModulePath, Module]) -> list[str] | None:
    uses: dict[str, set[str]] = defaultdict(set)
    for source, module in crate.items():
        for reference in module.references:
            target = defining_module(crate, source, reference)
            # The dependency is between the two siblings at which the paths part. There is none on an ancestor.
            for depth in range(1, min(len(source), len(target)) + 1):
                if source[:depth] != target[:depth]:
                    uses["::".join(source[:depth])].add("::".join(target[:depth]))
                    break
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        return list(reversed(error.args[1]))
    return None


def problems() -> Iterator[str]:
    command = ["git", "ls-files", "--cached", "--others", "--exclude-standard", "*.rs"]
    listed = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout.splitlines()
    for name in listed:
        file = ROOT / name
        if not file.exists():
            continue
        if file.name in ["lib.rs", "main.rs"] and (cycle := find_cycle(read_crate(file.parent))):
            yield f"{name}: these modules use each other in a cycle: {' -> '.join(cycle)}"
        code = code_of(file)
        for found in PARALLEL_BINDING.finditer(code):
            line = 1 + code.count("\n", 0, found.start())
            yield f"{name}:{line}: give each binding a statement of its own"


if __name__ == "__main__":
    sys.exit("\n".join(problems()) or 0)
