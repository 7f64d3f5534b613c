"""Makes Linux system calls fail, as they do in a container or on an older kernel.

A filter applies to the thread that installs it, and to the processes that this thread starts. It cannot be removed.
"""

import ctypes
import struct
from typing import NamedTuple

# Operations of the filter's language, classic BPF.
LOAD = 0x20
JUMP_IF_EQUAL = 0x15
RETURN = 0x06
# What a filter can load.
CALL_NUMBER_OFFSET = 0
FIRST_ARGUMENT_OFFSET = 16
# What a filter can return.
FAIL_WITH_ERRNO = 0x0005_0000
ALLOW = 0x7FFF_0000
# Arguments of `prctl`.
PR_SET_SECCOMP = 22
PR_SET_NO_NEW_PRIVS = 38
SECCOMP_MODE_FILTER = 2


class Instruction(NamedTuple):
    operation: int
    value: int
    skip_if_false: int = 0

    def encode(self) -> bytes:
        skip_if_true = 0
        return struct.pack("HBBI", self.operation, skip_if_true, self.skip_if_false, self.value)


def refuse_system_call(number: int, error: int, *, first_argument: int | None = None) -> None:
    """Makes a system call fail with this `errno`: always, or only when it has this first argument."""
    refusal = [Instruction(RETURN, FAIL_WITH_ERRNO | error)]
    if first_argument is not None:
        refusal = [
            Instruction(LOAD, FIRST_ARGUMENT_OFFSET),
            Instruction(JUMP_IF_EQUAL, first_argument, skip_if_false=1),
            *refusal,
        ]
    instructions = [
        Instruction(LOAD, CALL_NUMBER_OFFSET),
        Instruction(JUMP_IF_EQUAL, number, skip_if_false=len(refusal)),
        *refusal,
        Instruction(RETURN, ALLOW),
    ]

    code = ctypes.create_string_buffer(b"".join(instruction.encode() for instruction in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    prctl = ctypes.CDLL(None).prctl
    assert prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
    assert prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program, 0, 0) == 0
