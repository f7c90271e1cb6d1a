"""Runs clients/scenarios.json, the rules that the Java client also keeps. It describes itself."""

import json
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session

from cacheaside import Codec, InvalidationError, Loaded, Unavailable
from servers import until
from support import blocked, calls, in_background, start

SCENARIOS = json.loads((Path(__file__).parents[2] / "scenarios.json").read_text())["scenarios"]
TIMES = {"timeout", "ttl", "null_ttl", "grace", "lease", "extend_for", "backoff", "wait", "max_age"}
CALLS = {"get", "get_many", "preload", "invalidate", "write"}


def decode(data):
    assert data != b"garbage"
    return data.decode()


def in_seconds(options):
    return {name: value / 1000 if name in TIMES else value for name, value in options.items()}


def as_text(reply):
    return reply.decode() if isinstance(reply, bytes) else reply if reply is None else str(reply)


def within(number, step, low="min", high="max"):
    return step.get(low, number) <= number <= step.get(high, number)


class Call:
    """One step's callers and their loader."""

    def __init__(self, runner, step):
        self.runner, self.step = runner, step
        self.gate = threading.Event()
        self.lock = threading.Lock()
        self.loads = []
        self.thrown = []
        self.futures = []
        self.began = time.monotonic()

    def load(self, ids=None):
        with self.lock:
            self.loads.append(not in_background())
            results = self.step["loader"]
            result = results[min(len(self.loads), len(results)) - 1]
        if "command" in result:
            self.runner.server.admin.execute_command(*result["command"])
        assert not result.get("gated") or self.gate.wait(30)
        time.sleep(result.get("sleep", 0) / 1000)
        if kind := result.get("error"):
            error = ConnectionError("lost") if kind == "source" else LookupError(kind)
            self.thrown.append(error)
            raise error from (ConnectionError("lost") if kind == "wrapped" else None)
        if "inner" in result:
            return self.runner.cache.get(self.step["key"], lambda: result["inner"])
        if "rows" in result:
            return result["rows"]
        row = Loaded(result["value"], version=result.get("version"))
        return row if ids is None else dict.fromkeys(ids, row)

    def once(self):
        step, cache = self.step, self.runner.cache
        options = in_seconds(step.get("options", {}))
        keys = step.get("keys", step.get("key"))
        if isinstance(keys, int):
            keys = [f"k{n}" for n in range(keys)]
        if step["do"] == "invalidate":
            return cache.invalidate(*keys, **options)
        if step["do"] == "write":
            with cache.writing(*keys):
                return self.runner.run(step["steps"])
        return getattr(cache, step["do"])(keys, self.load, **options)

    def repeat(self):
        outcomes = []
        for _ in range(self.step.get("times", 1)):
            try:
                outcomes.append(self.once())
            except AssertionError:
                raise
            except Exception as error:
                outcomes.append(error)
        return outcomes

    def kind_of(self, outcome):
        if not isinstance(outcome, Exception):
            return None
        if any(outcome is error for error in self.thrown):
            return "loader"
        if isinstance(outcome, Unavailable):
            return "unavailable"
        return "invalidation" if isinstance(outcome, InvalidationError) else "mistake"

    def check(self, outcomes, expected):
        for outcome in outcomes:
            assert self.kind_of(outcome) == expected.get("error"), repr(outcome)
            assert outcome == expected.get("returns", outcome)
            assert "size" not in expected or len(outcome) == expected["size"]
        loads = len(self.loads)
        assert loads == expected.get("loads", loads if "loader" in self.step else 0)
        assert within(loads, expected, "min_loads", "max_loads")
        assert all(self.loads) == expected.get("on_caller", all(self.loads))
        assert within((time.monotonic() - self.began) * 1000, expected, high="within")


class Runner(ExitStack):
    def __init__(self, server, cache):
        super().__init__()
        self.server, self.cache = server, cache
        self.started = {}

    def run(self, steps):
        for step in steps:
            print(step)
            action = self.call if step["do"] in CALLS else getattr(self, step["do"])
            if step["do"] not in ("command", "count"):
                action(step)
            elif step.get("eventually"):
                until(lambda action=action, step=step: action(step))
            else:
                assert action(step), step

    def command(self, step):
        # On a bare connection, as the client would turn OK into True.
        connection = self.server.admin.connection_pool.get_connection()
        try:
            for _ in range(step.get("times", 1)):
                connection.send_command(*step["args"])
                reply = connection.read_response()
        finally:
            self.server.admin.connection_pool.release(connection)
        expected = step.get("reply")
        if isinstance(expected, list):
            return list(map(as_text, reply[: len(expected)])) == list(map(as_text, expected))
        if "reply" in step:
            return as_text(reply) == as_text(expected)
        return not isinstance(reply, int) or within(reply, step)

    def count(self, step):
        what, _, command = step["of"].partition(":")
        if what == "calls":
            return within(calls(self.server, command.lower()), step)
        return within(
            blocked(self.server) if what == "blocked" else getattr(self.cache.stats, what), step
        )

    def call(self, step):
        call = Call(self, step)
        self.callback(call.gate.set)
        if "start" in step:
            call.futures = [start(call.repeat) for _ in range(step.get("callers", 1))]
            self.started[step["start"]] = call
        else:
            call.check(call.repeat(), step)

    def transaction(self, step):
        engine = create_engine("sqlite://")
        self.callback(engine.dispose)
        with Session(engine) as session:
            session.execute(text("CREATE TABLE t (n)" if step.get("changes") else "SELECT 1"))
            self.run(step["steps"])
            session.rollback() if step.get("rollback") else session.commit()

    def loading(self, step):
        until(lambda: len(self.started[step["name"]].loads) >= step.get("loads", 1))

    def open(self, step):
        self.started[step["name"]].gate.set()

    def join(self, step):
        call = self.started[step["name"]]
        call.check([outcome for future in call.futures for outcome in future.result(30)], step)

    def freeze(self, _):
        self.server.freeze()
        self.callback(self.server.thaw)

    def thaw(self, _):
        self.server.thaw()

    def sleep(self, step):
        time.sleep(step["ms"] / 1000)


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario["name"])
def test_scenario(flavour, own_server, scenario, monkeypatch):
    # The runner is one caller, though the bridge to asyncio makes a task of each of its calls.
    monkeypatch.setattr("cacheaside._views.caller", lambda: None)
    own_server.admin.config_set("cacheaside.policies", json.dumps(scenario.get("policies", {})))
    settings = in_seconds(scenario.get("client", {}))
    cache = flavour.connect(own_server, codec=Codec(str.encode, decode), **settings)
    with Runner(own_server, cache) as runner:
        runner.run(scenario["steps"])
