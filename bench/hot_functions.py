#!/usr/bin/env python3
"""Lists the functions that the daemons and a plain job call, for the linker to put side by side.

Usage: bench/hot_functions.py target/release/ryarn >packaging/hot-functions.txt

It needs x86-64, nm, and the right to make cgroups. It follows a local cluster with ptrace, with a
breakpoint on every function that is lifted at its first call.
"""

import ctypes
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

WORK = """
"$0" run --name private -- true
"$0" cluster start
"$0" run -n 200 -- true
"$0" run -- echo hello
sleep 65
"$0" run -- true
"$0" cluster stop
"""
# Those that start with every job come first, so that they need the fewest pages.
ROLES = [b"shell-master", b"run", b"keeper", b"nodemanager", b"resourcemanager", b"private"]

TRACEME, PEEKUSER, POKEUSER, CONT, SETOPTIONS = 0, 3, 6, 7, 0x4200
FOLLOW_FORKS_THREADS_AND_EXECS, EXIT_KILL, EXEC_EVENT = 0x1E, 1 << 20, 4
ALL_CHILDREN, RIP, BREAKPOINT = 0x40000000, 128, 0xCC

libc = ctypes.CDLL(None)
libc.ptrace.argtypes, libc.ptrace.restype = [ctypes.c_long] * 4, ctypes.c_long


def functions_of(program: Path) -> dict[int, str]:
    """By their addresses. Assembler code has no section for each function, and is left out."""
    listed = subprocess.run(["nm", "-S", program], capture_output=True, text=True, check=True)
    found = re.finditer(r"^(\w+) \w+ [tT] (_ZN\S+17h|_R\S+(?=$))", listed.stdout, re.MULTILINE)
    return {int(it[1], 16): it[2] for it in found}


class Tracer:
    def __init__(self, program: Path) -> None:
        self.program, self.functions = program, functions_of(program)
        self.first, self.last = min(self.functions), max(self.functions)
        self.code = b""
        self.called: dict[bytes, set[str]] = defaultdict(set)

    def base_of(self, pid: int) -> int:
        with open(f"/proc/{pid}/maps") as maps:
            return next(int(it.split("-")[0], 16) for it in maps if str(self.program) in it)

    def set_breakpoints(self, pid: int) -> None:
        with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
            start = self.base_of(pid) + self.first
            self.code = os.pread(memory.fileno(), self.last + 1 - self.first, start)
            patched = bytearray(self.code)
            for address in self.functions:
                patched[address - self.first] = BREAKPOINT
            os.pwrite(memory.fileno(), patched, start)

    def lift_breakpoint(self, pid: int) -> None:
        place = libc.ptrace(PEEKUSER, pid, RIP, 0) - 1
        address = place - self.base_of(pid)
        with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
            os.pwrite(memory.fileno(), bytes([self.code[address - self.first]]), place)
        libc.ptrace(POKEUSER, pid, RIP, place)
        words = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
        self.called[b"private" if b"private" in words else words[1]].add(self.functions[address])

    def on_stop(self, pid: int, status: int) -> int:
        """Returns the signal to pass on."""
        stop, event = os.WSTOPSIG(status), status >> 16
        if event == EXEC_EVENT and Path(f"/proc/{pid}/exe").resolve() == self.program:
            self.set_breakpoints(pid)
        elif stop == signal.SIGTRAP and not event:
            self.lift_breakpoint(pid)
        return 0 if stop in (signal.SIGTRAP, signal.SIGSTOP) else stop

    def follow(self, home: str) -> None:
        shell = subprocess.Popen(
            ["sh", "-ec", WORK, self.program],
            env={"PATH": os.environ["PATH"], "HOME": home, "RYARN_HOME": home},
            stdout=sys.stderr,
            preexec_fn=lambda: libc.ptrace(TRACEME, 0, 0, 0),
        )
        os.waitpid(shell.pid, 0)
        libc.ptrace(SETOPTIONS, shell.pid, 0, FOLLOW_FORKS_THREADS_AND_EXECS | EXIT_KILL)
        libc.ptrace(CONT, shell.pid, 0, 0)
        while True:
            pid, status = os.waitpid(-1, ALL_CHILDREN)
            if os.WIFSTOPPED(status):
                libc.ptrace(CONT, pid, 0, self.on_stop(pid, status))
            elif pid == shell.pid:
                return sys.exit("the work failed") if status else None


def main() -> None:
    tracer = Tracer(Path(sys.argv[1]).resolve())
    with tempfile.TemporaryDirectory() as home:
        tracer.follow(home)
    listed: set[str] = set()
    for role in ROLES:
        print(*sorted(tracer.called[role] - listed), sep="\n")
        listed |= tracer.called[role]


if __name__ == "__main__":
    main()
