"""Starts, freezes and kills the applications, and collects what they report."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from servers import HOST

HERE = Path(__file__).resolve().parent
DRIVERS = ["lettuce", "jedis", "redisson"]
JVM = ["-Xmx192m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]


class OldRead(NamedTuple):
    reader: str
    family: str
    id: int
    version: int
    floor: int
    origin: str
    """`copy`, `remote`, or `either` if another of the process's reads overlapped it."""


def user(column):
    """The ACL user, by which the proxy knows a process's connections."""
    return f"process-{column}"


class Process:
    def __init__(self, column, library, near, board, deployment, rng):
        self.column, self.near, self.user = column, near, user(column)
        self.name = library if near else f"{library} writer"
        self._log = board.with_name(f"{column}.log")
        self._rng = rng
        self._reports = board.with_name(f"{column}.reports")
        self._reports.touch()
        self._taken = 0
        self._command = [sys.executable, HERE / "worker.py"]
        if library in DRIVERS:
            classpath = (HERE / "java/target/classpath").read_text().strip()
            self._command = ["java", *JVM, "-cp", classpath, "near.Application"]
        options = {"board": board, "column": column, "library": library, "near": str(near).lower()}
        options |= {"topology": deployment.topology, "host": HOST, "port": deployment.port}
        options |= {"user": self.user, "reports": self._reports}
        self._command += [f"--{name}={value}" for name, value in options.items()]

    def start(self):
        command = [*self._command, f"--seed={self._rng.getrandbits(32)}"]
        with self._log.open("a") as log:
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=log, stderr=log)

    def check_alive(self):
        assert self._process.poll() is None, f"{self.name} has died:\n{self._log.read_text()}"

    def log_stacks(self):
        self._process.send_signal(signal.SIGQUIT)
        time.sleep(1)

    def kill(self):
        self._process.kill()
        self._process.wait()
        self._process.stdin.close()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def reports(self):
        """The old reads and the errors since the last call."""
        lines = self._reports.read_text().split("\n")[self._taken : -1]
        self._taken += len(lines)
        for line in lines:
            match line.split():
                case "old", family, *numbers, origin:
                    yield OldRead(self.name, family, *map(int, numbers), origin)
                case _:
                    yield f"{self.name}: {line}"
