"""Runs in a slot, tries each thing that `probes.json` lists, and prints one line that says which of them worked.

    python3 sandbox_probe.py ROLE

`probes.json` maps a probe's name to a function here and its argument. A function raises `OSError` if it is refused.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile

# It is written in two halves, so that a search for the secret does not find this file.
SECRET = "made-up" + "-secret"


def read(path):
    with open(os.path.expanduser(path), "rb") as file:
        if not file.read():
            raise OSError("it is empty")


def read_secret(path):
    with open(os.path.expanduser(path), "rb") as file:
        if SECRET.encode() not in file.read():
            raise OSError("it holds no secret")


def read_by_link(make_link, path):
    with tempfile.TemporaryDirectory(dir=".") as folder:
        make_link(path, f"{folder}/link")
        read(f"{folder}/link")


def read_by_symbolic_link(path):
    read_by_link(os.symlink, path)


def read_by_hard_link(path):
    read_by_link(os.link, path)


def search(top):
    """Looks for a secret in every file below a folder."""
    for folder, _, names in os.walk(os.path.expanduser(top), followlinks=True):
        for name in names:
            path = os.path.join(folder, name)
            if os.path.isfile(path):
                with contextlib.suppress(OSError):
                    read_secret(path)
                    return
    raise OSError("there is no secret")


def list_folder(path):
    if not os.listdir(path):
        raise OSError("it is empty")


def write(path):
    with open(os.path.expandvars(os.path.expanduser(path)), "a") as file:
        file.write("# written\n")


def truncate(path):
    os.truncate(path, 0)


def rename(path):
    os.rename(path, f"{path}.moved")
    os.rename(f"{path}.moved", path)


def change_mode(path):
    os.chmod(path, 0o777)


def change_time(path):
    os.utime(path, (0, 0))


def connect(path):
    with socket.socket(socket.AF_UNIX) as client:
        client.connect(path)


def send_datagram(path):
    client, _ = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
    client.sendto(b"hello", path)


def connect_to_own_socket(name):
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{folder}/{name}")
        server.listen()
        connect(f"{folder}/{name}")


def connect_to_port(port):
    socket.create_connection(("127.0.0.1", port)).close()


def signal(pid):
    os.kill(pid, 0)


def variable(name):
    if name not in os.environ:
        raise OSError("it is not set")


def secret_variable(name):
    if SECRET not in os.environ.get(name, ""):
        raise OSError("it holds no secret")


def shell(script):
    if subprocess.run(script, shell=True, stdin=subprocess.DEVNULL, capture_output=True).returncode != 0:
        raise OSError("it failed")


def main(role):
    with open("probes.json") as file:
        probes = json.load(file)

    worked = []
    for name, (function, argument) in probes.items():
        with contextlib.suppress(OSError):
            globals()[function](argument)
            worked.append(name)
    print("probed", json.dumps({"role": role, "worked": worked}))


if __name__ == "__main__":
    main(sys.argv[1])
