"""Runs clients/keys.json, the keys that the follower's rules also make. It describes itself."""

import inspect
import json
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest

from cacheaside import Cache

CASES = json.loads((Path(__file__).parents[2] / "keys.json").read_bytes())["python"]
TYPES = {
    "null": lambda _: None,
    "integer": int,
    "boolean": json.loads,
    "text": str,
    "binary": bytes.fromhex,
    "uuid": UUID,
    "decimal": Decimal,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "datetime": datetime.fromisoformat,
}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["key"])
def test_a_call_is_cached_under_the_key_that_the_follower_makes(standalone, case):
    arguments = {name: TYPES[kind](text) for name, (kind, text) in case["row"].items()}

    def load(**_):
        return "row"

    load.__signature__ = inspect.Signature(
        [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in arguments]
    )
    standalone.admin.flushall()
    with Cache.from_url(standalone.url, timeout=10) as cache:
        cache.cached(case["python"])(load)(**arguments)
    assert standalone.admin.exists(case["key"])
