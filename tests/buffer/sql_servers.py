"""Databases that keep their commits through a crash, and can be started again."""

import getpass
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from sqlalchemy import NullPool, create_engine, text
from sqlalchemy.exc import OperationalError

from deployments import PATIENCE
from servers import HOST, ROOT, free_ports, until


def script(*command):
    return Path(subprocess.check_output(command, cwd=ROOT, text=True).strip())


class Database(ExitStack):
    def create(self):
        [self.port] = free_ports(1)
        self.password = secrets.token_hex(8)
        self.directory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="cacheaside-")))
        self.user = {}
        self.install()
        place = f"{HOST}:{self.port}/{self.SCHEMA}"
        self.url = f"{self.DRIVER}://shop:{self.password}@{place}"
        self.jdbc_url = f"jdbc:{self.name}://{place}?user=shop&password={self.password}"
        self.engine = create_engine(self.url, poolclass=NullPool, isolation_level="AUTOCOMMIT")
        self.start()
        self.callback(self.crash)

    def start(self):
        with (self.directory / "log").open("a") as log:
            self.process = subprocess.Popen(
                self.command, cwd=self.directory, stdout=log, stderr=log, **self.user
            )

    def wait_until_up(self):
        def answers():
            assert self.process.poll() is None, (self.directory / "log").read_text()
            with suppress(OperationalError):
                return self.query("SELECT 1")

        until(answers, PATIENCE)

    def stop(self):
        self.process.send_signal(self.STOP)
        self.process.wait()

    def crash(self):
        self.process.send_signal(self.CRASH)
        self.process.wait()

    def query(self, sql, **parameters):
        with self.engine.connect() as db:
            result = db.execute(text(sql), parameters)
            return [tuple(row) for row in result] if result.returns_rows else None


class MariaDB(Database):
    name, DRIVER, SCHEMA = "mariadb", "mysql+pymysql", "shop"
    STOP, CRASH = signal.SIGTERM, signal.SIGKILL
    ADD = "INSERT INTO items VALUES (?, ?) ON DUPLICATE KEY UPDATE n = n + VALUES(n)"
    PUT = "INSERT INTO items VALUES (?, ?) ON DUPLICATE KEY UPDATE n = VALUES(n)"

    def install(self):
        program, directory = script("scripts/mysql.sh", "mariadb"), self.directory
        options = ["--no-defaults", f"--datadir={directory}/data", f"--user={getpass.getuser()}"]
        # Servers that share a directory for temporary tables delete each other's.
        options += ["--innodb-log-file-size=8M", "--skip-name-resolve", f"--tmpdir={directory}"]
        install = ["mariadb-install-db", *options, "--skip-test-db"]
        subprocess.run(install, check=True, capture_output=True)
        (directory / "init.sql").write_text(
            "create database if not exists shop;\n"
            f"grant all on shop.* to shop@'{HOST}' identified by '{self.password}';\n"
        )
        options += [f"--bind-address={HOST}", f"--port={self.port}", f"--socket={directory}/socket"]
        self.command = [program, *options, f"--init-file={directory}/init.sql"]


class PostgreSQL(Database):
    name, DRIVER, SCHEMA = "postgresql", "postgresql+psycopg", "postgres"
    # SIGQUIT ends all its processes with no checkpoint, so the next start is a recovery.
    STOP, CRASH = signal.SIGINT, signal.SIGQUIT
    ADD = "INSERT INTO items VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET n = items.n + EXCLUDED.n"
    PUT = "INSERT INTO items VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET n = EXCLUDED.n"

    def install(self):
        programs, directory = script("scripts/postgres.sh"), self.directory
        (directory / "password").write_text(self.password)
        # It refuses to run as root.
        if os.getuid() == 0:
            self.user = {"user": "nobody"}
            shutil.chown(directory, **self.user)
        install = [programs / "initdb", "-D", "data", "-U", "shop", "-E", "UTF8", "--no-sync"]
        install += ["--no-locale", "--auth=password", "--pwfile=password"]
        subprocess.run(install, cwd=directory, check=True, capture_output=True, **self.user)
        self.command = [programs / "postgres", "-D", "data", "-k", ""]
        self.command += ["-h", HOST, "-p", str(self.port)]


DATABASES = {kind.name: kind for kind in (MariaDB, PostgreSQL)}
