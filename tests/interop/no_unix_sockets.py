"""Runs a command under a seccomp filter that refuses `socket(AF_UNIX)`, as the sandbox does on older kernels."""

import errno
import os
import platform
import socket
import sys

from seccomp_filter import refuse_system_call

SOCKET_CALL = {"x86_64": 41, "aarch64": 198}[platform.machine()]

refuse_system_call(SOCKET_CALL, errno.EPERM, first_argument=socket.AF_UNIX)
os.execvp(sys.argv[1], sys.argv[1:])
