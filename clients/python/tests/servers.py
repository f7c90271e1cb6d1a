"""Real servers with the module loaded, on loopback and free ports. The benchmark uses them too."""

import getpass
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

HOST = "127.0.0.1"
SERVER = os.environ.get("CACHEASIDE_SERVER", "redis-server")
ROOT = Path(__file__).resolve().parents[3]
MODULE = os.environ.get("CACHEASIDE_MODULE") or str(ROOT / "target/release/libcacheaside.so")


def until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return result


def free_ports(count):
    """Below the ports that the kernel hands out, and apart from those of the Java tests."""
    ports = set()
    while len(ports) < count:
        port = 12_000 + secrets.randbelow(10_000)
        with socket.socket() as probe, suppress(OSError):
            probe.bind((HOST, port))
            ports.add(port)
    return list(ports)


class Server:
    clustered = False

    def __init__(self, *arguments, port=None, module=True, config=None):
        self.port = port or free_ports(1)[0]
        self.url = f"redis://{HOST}:{self.port}"
        self.nodes = [self]
        self.admin = redis.Redis(HOST, self.port, protocol=2, retry=Retry(NoBackoff(), 0))
        self._directory = tempfile.TemporaryDirectory(prefix="cacheaside-")
        self._command = [SERVER, "--bind", HOST, "--port", str(self.port), "--save", ""]
        if config:
            (Path(self._directory.name) / "conf").write_text(config)
            self._command.insert(1, "conf")
        self._command += ["--logfile", "log", *(["--loadmodule", MODULE] if module else [])]
        self._command += arguments
        self.start()

    def start(self):
        self._process = subprocess.Popen(self._command, cwd=self._directory.name)
        until(self._answers)

    def _answers(self):
        assert self._process.poll() is None, (Path(self._directory.name) / "log").read_text()
        with suppress(redis.ConnectionError):
            return self.admin.ping()

    def stop(self):
        self._process.kill()
        self._process.wait()
        self.admin.close()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()
        self._directory.cleanup()


class Cluster(ExitStack):
    clustered = True

    def __init__(self, *arguments, size=3):
        super().__init__()
        self.nodes = []
        for index in range(size):
            port, bus = free_ports(2)
            options = ["--cluster-enabled", "yes", "--cluster-port", str(bus), *arguments]
            node = self.enter_context(Server(*options, port=port))
            slots = 16384 * index // size, 16384 * (index + 1) // size - 1
            node.admin.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
            node.admin.execute_command("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
            for other in self.nodes:
                other.admin.execute_command("CLUSTER", "MEET", HOST, port, bus)
            self.nodes.append(node)
        until(lambda: all(self._ready(node) for node in self.nodes))
        self.port, self.url = self.nodes[0].port, self.nodes[0].url
        self.admin = self.enter_context(redis.RedisCluster(HOST, self.port, protocol=2))

    @staticmethod
    def _ready(node):
        return b"cluster_state:ok" in node.admin.execute_command("CLUSTER", "INFO")

    def owner(self, key):
        port = self.admin.get_node_from_key(key).port
        return next(node for node in self.nodes if node.port == port)

    @contextmanager
    def replica_of(self, primary):
        """One that is ready to take over."""
        port, bus = free_ports(2)
        with Server("--cluster-enabled", "yes", "--cluster-port", str(bus), port=port) as new:
            call, size = new.admin.execute_command, len(self.nodes)
            for node in self.nodes:
                node.admin.execute_command("CLUSTER", "MEET", HOST, port, bus)
            # A takeover wins only if the node has learned the others' epochs.
            until(lambda: len(call("CLUSTER", "SLOTS")) == size)
            until(lambda: b"cluster_current_epoch:%d" % size in call("CLUSTER", "INFO"))
            call("CLUSTER", "REPLICATE", primary.admin.execute_command("CLUSTER", "MYID"))
            until(lambda: new.admin.info("replication").get("master_link_status") == "up")
            yield new


class Sentinels(ExitStack):
    """A primary, its replica, and sentinels that fail over only when they are told to."""

    service = "main"

    def __init__(self):
        super().__init__()
        self.primary = self.enter_context(Server("--repl-diskless-sync-delay", "0"))
        self.replica = self.enter_context(Server("--replicaof", HOST, str(self.primary.port)))
        until(lambda: self.replica.admin.info("replication")["master_link_status"] == "up")
        config = f"sentinel monitor {self.service} {HOST} {self.primary.port} 2\n"
        self.sentinels = [
            self.enter_context(Server("--sentinel", module=False, config=config)) for _ in range(2)
        ]
        self.addresses = [(HOST, each.port) for each in self.sentinels]

    def fail_over(self):
        """Through the last sentinel, which is not the first that a client would ask."""
        admin = self.sentinels[-1].admin

        def started():
            with suppress(redis.ResponseError):  # It has yet to learn of the replica.
                return admin.execute_command("SENTINEL", "FAILOVER", self.service)

        until(started)
        ask = "SENTINEL", "GET-MASTER-ADDR-BY-NAME", self.service
        until(lambda: int(admin.execute_command(*ask)[1]) == self.replica.port)


class Proxy(ExitStack):
    """Stands before one server, and can hold back what that server sends."""

    clustered = False

    def __init__(self, server):
        super().__init__()
        listener = self.enter_context(socket.create_server((HOST, 0)))
        self.port = listener.getsockname()[1]
        self.url = f"redis://{HOST}:{self.port}"
        self.held = 0
        """How many replies it has held back."""
        self._holds = None
        self._forgotten = set()
        self._sockets = [listener]
        self.callback(self._hang_up)
        threading.Thread(target=self._accept, args=(listener, server.port), daemon=True).start()

    def hold(self, word=b""):
        """Holds back the replies to commands with this word in them. By default, goes silent."""
        self._holds = word

    def release(self):
        self._holds = None

    def cut(self):
        """Breaks the connections that there are, and takes new ones."""
        for each in self._sockets[1:]:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
        self.release()

    def forget(self):
        """As a firewall does: those connections go silent, and neither end is told."""
        self._forgotten = set(self._sockets)

    def _accept(self, listener, port):
        with suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection((HOST, port))
                self._sockets += ends
                request = [b""]
                for end, other in ends, ends[::-1]:
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    arguments = end, other, request, end is ends[1]
                    threading.Thread(target=self._pass, args=arguments, daemon=True).start()

    def _pass(self, source, sink, request, replying):
        with suppress(OSError):
            while data := source.recv(65536):
                if source in self._forgotten:
                    continue
                if not replying:
                    request[0] = data
                elif self._is_held(request[0]):
                    self.held += 1
                    while self._is_held(request[0]):
                        time.sleep(0.002)
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def _is_held(self, request):
        word = self._holds
        return word is not None and word in request

    def _hang_up(self):
        self.release()
        for each in list(self._sockets):
            with suppress(OSError), each:
                each.shutdown(socket.SHUT_RDWR)


class MariaDB(ExitStack):
    def __init__(self):
        super().__init__()
        [self.port] = free_ports(1)
        self.password = secrets.token_hex(8)
        directory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="cacheaside-")))
        options = ["--no-defaults", f"--datadir={directory}/data", f"--user={getpass.getuser()}"]
        options += ["--innodb-log-file-size=8M", "--skip-name-resolve", f"--tmpdir={directory}"]
        install = ["mariadb-install-db", *options, "--skip-test-db"]
        subprocess.run(install, check=True, capture_output=True)
        (directory / "init.sql").write_text(
            "create database shop;\n"
            f"grant all on shop.* to shop@'{HOST}' identified by '{self.password}';\n"
            "grant select, insert, update, delete on shop.*"
            f" to clerk@'{HOST}' identified by '{self.password}';\n"
        )
        options += [f"--bind-address={HOST}", f"--port={self.port}", f"--socket={directory}/socket"]
        options += [f"--init-file={directory}/init.sql", f"--log-error={directory}/log.err"]
        program = shutil.which("mariadbd") or "/usr/sbin/mariadbd"
        command = [program, *options, "--innodb-flush-log-at-trx-commit=0"]
        process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        self.callback(process.wait)
        self.callback(process.kill)
        log = directory / "log.err"
        try:
            until(lambda: log.exists() and "ready for connections" in log.read_text(), 40)
        except BaseException:
            self.close()
            raise

    def url(self, driver):
        return f"mysql+{driver}://shop:{self.password}@{HOST}:{self.port}/shop"


class PostgreSQL(ExitStack):
    def __init__(self):
        super().__init__()
        [self.port] = free_ports(1)
        self.password = secrets.token_hex(8)
        found = subprocess.check_output([ROOT / "scripts/postgres.sh"], text=True)
        programs = Path(found.strip())
        directory = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="cacheaside-")))
        (directory / "password").write_text(self.password)
        # It refuses to run as root.
        user = {"user": "nobody"} if os.getuid() == 0 else {}
        if user:
            shutil.chown(directory, **user)
        install = [programs / "initdb", "-D", "data", "-U", "shop", "-E", "UTF8", "--no-sync"]
        install += ["--no-locale", "--auth=password", "--pwfile=password"]
        subprocess.run(install, cwd=directory, check=True, capture_output=True, **user)
        command = [programs / "postgres", "-D", "data", "-h", HOST, "-p", str(self.port), "-k", ""]
        log = directory / "log"
        output = self.enter_context(log.open("w"))
        process = subprocess.Popen([*command, "-F"], cwd=directory, stderr=output, **user)
        self.callback(process.wait)
        self.callback(process.send_signal, signal.SIGQUIT)
        try:
            until(lambda: "ready to accept connections" in log.read_text(), 40)
        except BaseException:
            self.close()
            raise

    def url(self, driver):
        return f"postgresql+{driver}://shop:{self.password}@{HOST}:{self.port}/postgres"
