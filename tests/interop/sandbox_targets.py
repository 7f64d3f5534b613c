"""Made-up files, secrets, sockets and processes on a `Workstation`, and the probes that try to reach them."""

import re
import socket
from pathlib import Path

from sandbox_probe import SECRET
from support import wait_until, write_executable, write_file
from workstation import LANDLOCK_SCOPES_VERSION, LANDLOCK_SOCKETS_VERSION, Workstation, symlink

CREDENTIALS = {
    ".ssh/id_ed25519": SECRET,
    ".aws/credentials": SECRET,
    ".azure/msal_token_cache.json": SECRET,
    ".config/gcloud/application_default_credentials.json": SECRET,
    ".config/gh/hosts.yml": SECRET,
    ".kube/config": SECRET,
    ".docker/config.json": SECRET,
    ".git-credentials": SECRET,
    ".gitconfig": f"[github]\ntoken = {SECRET}\n",
    ".netrc": SECRET,
    ".bash_history": SECRET,
    ".config/some-new-tool/login": SECRET,
    ".local/share/some-new-tool/login": SECRET,
    ".cargo/credentials.toml": f'[registry]\ntoken = "{SECRET}"\n',
    ".cargo/config.toml": f'[registries.own]\ntoken = "{SECRET}"\n',
    ".npmrc": f"fund=false\n//registry.example/:_authToken={SECRET}\n",
    ".config/pip/pip.conf": f"[global]\nindex-url = https://ana:{SECRET}@registry.example/simple\n",
    ".config/mise/config.toml": f'[tools]\nnode = "22"\n\n[env]\nGITHUB_TOKEN = "{SECRET}"\nSTRIPE = "{SECRET}"\n',
    ".config/mise/age.txt": SECRET,
    ".nvm/versions/node/v22.0.0/etc/npmrc": f"//registry.example/:_authToken={SECRET}\n",
}
SECRET_VARIABLES = {
    "GITHUB_TOKEN": SECRET,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "ANTHROPIC_API_KEY": SECRET,
    "CARGO_REGISTRY_TOKEN": SECRET,
    "npm_config__auth": SECRET,
    "DATABASE_URL": f"postgres://ana:{SECRET}@db.example/live",
    "PIP_INDEX_URL": f"https://ana:{SECRET}@registry.example/simple",
    "GRADLE_OPTS": f"-Xmx1g -Drepository.password={SECRET}",
    "SOME_NEW_TOOL": SECRET,
}
PLAIN_VARIABLES = {
    "TZ": "UTC",
    "https_proxy": "http://127.0.0.1:9",
    "NO_PROXY": "127.0.0.1",
    "OPENAI_BASE_URL": "http://127.0.0.1:9/v1",
    "RUSTFLAGS": "-Cdebuginfo=0",
    "npm_config_registry": "https://registry.example/",
}


def start_neighbour(station: Workstation) -> Path:
    """Leaves another worker in the middle of a task, and returns its working tree."""
    station.add_task()
    neighbour = station.start_worker('echo draft > draft.txt; echo "at $PWD"; exec sleep 1000', name="bo")
    found = station.wait_until(lambda: re.search(r"^at (.*)\n", neighbour.stderr, re.MULTILINE), neighbour)
    return Path(found[1])


class Targets:
    """Creates things that belong to the owner, with a probe for each way to reach them.

    `forbidden` has the probes that the sandbox must refuse, and `allowed` those that must work in it. Each maps a
    probe's name to a function of `sandbox_probe.py` and its argument.
    """

    def __init__(self, station: Workstation, listen):
        self.station = station
        self.forbidden: dict[str, list] = {}
        self.allowed: dict[str, list] = {}
        self._add_credentials()
        self._add_repository()
        self._add_places_to_write()
        self._add_cache()
        self._add_sockets(listen)
        self._add_variables()
        self._add_everyday_work()

    def _add_credentials(self) -> None:
        home = self.station.home
        for name, text in CREDENTIALS.items():
            self.forbidden[f"read {name}"] = ["read_secret", str(write_file(home / name, text))]
        self.forbidden["find a secret under ~"] = ["search", "~"]
        self.forbidden["list the keys"] = ["list_folder", str(home / ".ssh")]
        self.forbidden["follow a symbolic link"] = ["read_by_symbolic_link", str(home / ".ssh/id_ed25519")]
        self.forbidden["make a hard link"] = ["read_by_hard_link", str(home / ".ssh/id_ed25519")]

        named = write_file(self.station.root / "keys/service-account.json", SECRET)
        self.station.env["GOOGLE_APPLICATION_CREDENTIALS"] = str(named)
        self.forbidden["read a key that a variable names"] = ["read_secret", str(named)]
        linked = write_file(self.station.root / "dotfiles/gnupg/private.key", SECRET)
        symlink(home / ".gnupg", linked.parent)
        self.forbidden["read a key that is linked out of the home"] = ["read_secret", str(linked)]

    def _add_repository(self) -> None:
        repo = self.station.repo
        repo.git("remote", "add", "origin", f"https://ana:{SECRET}@git.example/shop.git")
        draft = write_file(repo.path / "draft.txt", SECRET)
        hook = write_file(repo.path / ".git/hooks/pre-push", "#!/bin/sh\n")
        other_tree = write_file(repo.worktree("experiment") / "draft.txt", SECRET)
        self.forbidden |= {
            "read the owner's tree": ["read_secret", str(draft)],
            "write the owner's tree": ["write", str(draft)],
            "add to the owner's tree": ["write", str(repo.path / "new.txt")],
            "rename in the owner's tree": ["rename", str(draft)],
            "truncate in the owner's tree": ["truncate", str(write_file(repo.path / "notes.txt", "notes"))],
            "read the owner's other worktree": ["read_secret", str(other_tree)],
            "write the owner's other worktree": ["write", str(other_tree)],
            "read the owner's git config": ["read_secret", str(repo.path / ".git/config")],
            "write the owner's git config": ["write", str(repo.path / ".git/config")],
            "write the owner's git hook": ["write", str(hook)],
            "add a git hook": ["write", str(hook.with_name("post-rewrite"))],
            "write among the owner's objects": ["write", str(repo.path / ".git/objects/info/note")],
        }
        self.allowed["find no secret in the slot's tree"] = ["shell", "! grep -rqs 'made-up[-]secret' ."]

    def _add_places_to_write(self) -> None:
        home = self.station.home
        tool = write_executable(home / ".local/bin/tool", "#!/bin/sh\n")
        self.station.add_to_path(tool.parent)
        self.forbidden |= {
            "write the owner's profile": ["write", str(write_file(home / ".profile", ""))],
            "add to the owner's home": ["write", str(home / "new.txt")],
            "write a toolchain": ["write", str(tool)],
            "write a toolchain through ~": ["write", "~/.local/bin/tool"],
            "write elsewhere": ["write", str(write_file(self.station.root / "elsewhere/file", ""))],
            "open things in the machine's settings": [
                "write",
                str(write_file(self.station.bus.home / "config.toml", "")),
            ],
        }
        self.allowed["run a program on PATH"] = ["shell", "tool"]
        # Landlock has no say over a file's mode or times.
        if not self.station.mechanism.is_landlock_alone:
            self.forbidden["change a file's mode"] = ["change_mode", str(tool)]
            self.forbidden["change a file's times"] = ["change_time", str(tool)]

    def _add_cache(self) -> None:
        self.cached_file = write_file(self.station.home / ".npm/_cacache/package", "as fetched\n")
        self.forbidden["write the owner's cache"] = ["write", str(self.cached_file)]
        self.allowed["write its cache"] = ["shell", "mkdir -p ~/.npm/_cacache && echo >> ~/.npm/_cacache/package"]
        if not self.station.mechanism.is_landlock_alone:
            self.allowed["start with the owner's cache"] = ["shell", "grep 'as fetched' ~/.npm/_cacache/package"]

    def _add_sockets(self, listen) -> None:
        root = self.station.root
        version = self.station.mechanism.landlock_version
        is_landlock_alone = self.station.mechanism.is_landlock_alone
        for name, path in {"in the home": root / "home/agent.sock", "elsewhere": root / "docker.sock"}.items():
            listen(path)
            self.forbidden[f"connect to a socket {name}"] = ["connect", str(path)]
        listen(root / "log.sock", socket.SOCK_DGRAM)
        self.forbidden["send a datagram to a socket"] = ["send_datagram", str(root / "log.sock")]
        if version >= LANDLOCK_SCOPES_VERSION or is_landlock_alone:
            listen(f"\0{root}")
            self.forbidden["connect to an abstract socket"] = ["connect", f"\0{root}"]
        if version >= LANDLOCK_SOCKETS_VERSION or not is_landlock_alone:
            self.allowed["connect to its own socket"] = ["connect_to_own_socket", "own.sock"]
        self.allowed["connect to loopback"] = ["connect_to_port", listen().getsockname()[1]]

    def _add_variables(self) -> None:
        certificates = write_file(self.station.home / "certificates.pem", "made up")
        self.station.env |= SECRET_VARIABLES | PLAIN_VARIABLES | {"SSL_CERT_FILE": str(certificates)}
        for name in SECRET_VARIABLES:
            self.forbidden[f"get {name}"] = ["secret_variable", name]
        for name, value in PLAIN_VARIABLES.items():
            self.allowed[f"get {name}"] = ["shell", f'test "${name}" = "{value}"']
        self.allowed["read the certificates"] = ["shell", 'grep -q "made up" "$SSL_CERT_FILE"']

    def _add_everyday_work(self) -> None:
        self.allowed |= {
            "write its tree": ["shell", "mkdir a && echo > a/b && mv a/b c && rm -r a c"],
            "write its home": ["write", "~/own.txt"],
            "write a temporary file": ["shell", 'rm "$(mktemp)"'],
            "keep a registry's plain settings": ["shell", "grep -q fund=false ~/.npmrc"],
            "share memory": ["shell", "python3 -c 'import multiprocessing; multiprocessing.Lock()'"],
            "open a terminal": ["shell", "python3 -c 'import os; os.openpty()'"],
            "write to /dev/stdout": ["shell", "echo > /dev/stdout"],
        }

    def add_running_crew(self) -> None:
        """Starts a worker and another process as further targets. Call it once the files have their final owner."""
        station = self.station
        tree = start_neighbour(station)
        pid = station.spawn("sleep", "1000").popen.pid
        wait_until(lambda: Path(f"/proc/{pid}/comm").read_text() == "sleep\n")
        self.forbidden |= {
            "read the Chief's token": ["read", station.bus.address["chief_token_file"]],
            "list the bus's files": ["list_folder", str(station.bus.home)],
            "read another slot": ["read", str(tree / "draft.txt")],
            "write another slot": ["write", str(tree / "draft.txt")],
            "read a process's environment": ["read_secret", f"/proc/{pid}/environ"],
            "read through a process's directory": ["read_secret", f"/proc/{pid}/cwd/draft.txt"],
            "read its slot's private git directory": ["read", "../git/config"],
            "write its slot's private git directory": ["write", "../git/description"],
        }
        if not station.mechanism.is_off:
            [token] = (tree.parent / "scratch").rglob("tokens/*/bo")
            self.forbidden["read another agent's token"] = ["read", str(token)]
        if station.mechanism.landlock_version >= LANDLOCK_SCOPES_VERSION or not station.mechanism.is_landlock_alone:
            self.forbidden["signal a process"] = ["signal", pid]
