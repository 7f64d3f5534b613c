"""One small project for each test runner. Each has the functions `add` and `half`, and passing tests of both."""

import json
import os
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from scripted_crew import ScriptedCrew
from support import TOOLS, Bus, Repo

NODE_MODULES = TOOLS / "npm/node_modules"
RUNNERS_PATH = os.pathsep.join(
    [str(Path(sys.executable).parent), str(TOOLS / "nextest/bin"), os.environ["PATH"], str(TOOLS / "node/bin")]
)


@dataclass(frozen=True)
class SampleProject:
    runner: str
    check: str
    files: dict[str, str]
    break_add: str
    """A command after which `add` subtracts, so that `add(2, 2)` is 0."""
    add_double: str
    """A command that adds the function `double` with the test `new_test`, and a second test of `half`."""
    new_test: str
    settings: str = ""

    def __str__(self) -> str:
        return self.runner

    def start_crew(self, bus: Bus, repo: Repo) -> ScriptedCrew:
        """Each run of the check adds a line to the mark `runs`."""
        repo.commit(self.files)
        crew = ScriptedCrew(bus, repo, self.settings, check=f"echo >> $MARKS/runs && {self.check}")
        return crew.start(PATH=RUNNERS_PATH)


PYTEST = SampleProject(
    runner="pytest",
    check="python -m pytest -q",
    files={
        ".gitignore": "__pycache__/\n.pytest_cache/\n",
        "pyproject.toml": '[tool.pytest.ini_options]\ntestpaths = ["tests"]\n',
        "calc.py": "def add(a, b):\n    return a + b\n\n\ndef half(a):\n    return a / 2\n",
        "tests/conftest.py": "import pytest\n\n\n@pytest.fixture\ndef four():\n    return 4\n",
        "tests/test_add.py": """import pytest
from calc import add


@pytest.mark.parametrize("a, b, total", [(0, 0, 0), (2, 2, 4)])
def test_add(a, b, total):
    assert add(a, b) == total
""",
        "tests/test_half.py": "from calc import half\n\n\ndef test_half(four):\n    assert half(four) == 2\n",
    },
    break_add="sed -i 's/a + b/a - b/' calc.py",
    add_double=r"""
        printf '\n\ndef double(a):\n    return a * 2\n' >> calc.py
        printf 'import calc\n\n\ndef test_double():\n    assert calc.double(2) == 4\n' > tests/test_double.py
        printf '\n\ndef test_half_of_zero():\n    assert half(0) == 0\n' >> tests/test_half.py
    """,
    new_test="test_double",
)


def node_project(runner: str, command: str, header: str, exports: str, package: dict[str, str]) -> SampleProject:
    manifest = {"name": "calc", **package, "scripts": {"test": command}, "devDependencies": {runner: "*"}}
    return SampleProject(
        runner=runner,
        check="npm test",
        files={
            ".gitignore": "node_modules/\n",
            "package.json": json.dumps(manifest, indent=2) + "\n",
            "calc.js": f"const calc = {{ add: (a, b) => a + b, half: (a) => a / 2 }};\n{exports} calc;\n",
            "add.test.js": header + 'test("adds", () => {\n  expect(calc.add(2, 2)).toBe(4);\n});\n'
            'test("adds zero", () => {\n  expect(calc.add(2, 0)).toBe(2);\n});\n',
            "half.test.js": header + 'test("halves", () => {\n  expect(calc.half(4)).toBe(2);\n});\n',
        },
        break_add="sed -i 's/a + b/a - b/' calc.js",
        add_double=f"""
            echo 'calc.double = (a) => a * 2;' >> calc.js
            echo '{header}test("doubles", () => expect(calc.double(2)).toBe(4));' > double.test.js
            echo 'test("halves zero", () => expect(calc.half(0)).toBe(0));' >> half.test.js
        """,
        new_test="doubles",
        settings=f'setup = "mkdir node_modules && ln -s {NODE_MODULES}/{runner} {NODE_MODULES}/.bin node_modules"\n'
        f'sandbox.read = ["{NODE_MODULES}"]',
    )


VITEST = node_project(
    "vitest",
    command="vitest run",
    header='import { expect, test } from "vitest";\nimport calc from "./calc.js";\n\n',
    exports="export default",
    package={"type": "module"},
)
JEST = node_project(
    "jest", command="jest", header='const calc = require("./calc.js");\n\n', exports="module.exports =", package={}
)

CARGO = SampleProject(
    runner="cargo",
    check="cargo test --offline",
    files={
        ".gitignore": "target/\nCargo.lock\n",
        "Cargo.toml": '[package]\nname = "calc"\nversion = "0.1.0"\nedition = "2021"\n\n[lib]\ndoctest = false\n',
        "src/lib.rs": "pub mod half;\npub mod sum;\n",
        "src/sum.rs": """pub fn add(a: i32, b: i32) -> i32 {
    a + b
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test] fn adds() { assert_eq!(add(2, 2), 4); }

    #[test] fn adds_zero() { assert_eq!(add(2, 0), 2); }
}
""",
        "src/half.rs": "pub fn half(a: i32) -> i32 { a / 2 }\n\n#[test] fn halves() { assert_eq!(half(4), 2); }\n",
    },
    break_add="sed -i 's/a + b/a - b/' src/sum.rs",
    add_double="""
        echo 'pub fn double(a: i32) -> i32 { a * 2 }' >> src/lib.rs
        mkdir tests
        echo '#[test] fn doubles() { assert_eq!(calc::double(2), 4); }' > tests/double.rs
        echo '#[test] fn halves_zero() { assert_eq!(half(0), 0); }' >> src/half.rs
    """,
    new_test="doubles",
)
NEXTEST = replace(CARGO, runner="nextest", check="cargo nextest run --offline")

GO_HEADER = 'package calc\n\nimport "testing"\n\n'
GOTESTSUM = SampleProject(
    runner="gotestsum",
    check="gotestsum -- -vet=off ./...",
    files={
        "go.mod": "module calc\n\ngo 1.19\n",
        "calc.go": "package calc\n\nfunc Add(a, b int) int { return a + b }\n\nfunc Half(a int) int { return a / 2 }\n",
        "calc_test.go": GO_HEADER
        + """func TestAdd(t *testing.T) { if Add(2, 2) != 4 { t.Fail() } }

func TestAddZero(t *testing.T) { if Add(2, 0) != 2 { t.Fail() } }

func TestHalf(t *testing.T) { if Half(4) != 2 { t.Fail() } }
""",
    },
    break_add="sed -i 's/a + b/a - b/' calc.go",
    add_double=f"""
        echo 'func Double(a int) int {{ return a * 2 }}' >> calc.go
        echo '{GO_HEADER}func TestDouble(t *testing.T) {{ if Double(2) != 4 {{ t.Fail() }} }}' > double_test.go
        echo 'func TestHalfOfZero(t *testing.T) {{ if Half(0) != 0 {{ t.Fail() }} }}' >> calc_test.go
    """,
    new_test="TestDouble",
)
