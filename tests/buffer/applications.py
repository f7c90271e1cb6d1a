"""The harness's end of application.py and its Java twin."""

import queue
import subprocess
import sys
import threading
from pathlib import Path

from deployments import PATIENCE
from processes import DRIVERS, JVM, Process, user
from servers import HOST

HERE = Path(__file__).resolve().parent
LEASE = 0.5


class Application(Process):
    def __init__(self, column, library, role, directory, deployment, database):
        self.name, self.user = f"{library} {role}", user(column)
        self._log = directory / f"{column}.log"
        self._command, url = [sys.executable, HERE / "application.py"], database.url
        if library in DRIVERS:
            classpath = (HERE / "java/target/classpath").read_text().strip()
            self._command = ["java", *JVM, "-cp", classpath, "buffer.Application"]
            url = database.jdbc_url
        options = {"library": library, "topology": deployment.topology, "user": self.user}
        options |= {"host": HOST, "port": deployment.port, "lease": round(LEASE * 1000)}
        options |= {"url": url, "add": database.ADD, "put": database.PUT}
        self._command += [f"--{name}={value}" for name, value in options.items()]

    def start(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
        with self._log.open("a") as log:
            self._process = subprocess.Popen(self._command, stderr=log, **pipes)
        self._answers = queue.SimpleQueue()
        arguments = self._process.stdout, self._answers
        threading.Thread(target=self._listen, args=arguments, daemon=True).start()

    def _listen(self, output, answers):
        """A JVM logs to stdout too."""
        with output, self._log.open("a", buffering=1) as log:
            for line in output:
                if line.startswith("= "):
                    answers.put(line[2:].strip())
                else:
                    log.write(line)
        answers.put(None)

    def ask(self, *words):
        self._process.stdin.write(" ".join(map(str, words)) + "\n")
        try:
            answer = self._answers.get(timeout=PATIENCE)
        except queue.Empty:
            self.log_stacks()
            raise AssertionError(f"{self.name} did not answer {words}") from None
        assert answer, f"{self.name} has died:\n{self._log.read_text()[-3000:]}"
        return answer
