"""Tells from a statement's SQL what it does to its transaction."""

import re
from typing import Literal

Effect = Literal["none", "read", "write", "savepoint", "rollback"]

# It comes after any comments, and after MariaDB's settings for one statement.
_FIRST_WORD = re.compile(
    r"(?:[\s(]|--[^\n]*\n|/\*.*?\*/|SET\s+STATEMENT\b.*?\bFOR\b)*+(\w*)", re.DOTALL | re.IGNORECASE
)
_READS = {"SELECT", "SHOW", "DESCRIBE", "PRAGMA", "TABLE", "VALUES", "WITH", "EXPLAIN"}
_NO_ROWS = {"BEGIN", "SET", "RELEASE"}
_MAY_WRITE = {"WITH", "EXPLAIN"}
_WRITE = re.compile(r"\b(INSERT|REPLACE\s+INTO|(?<!FOR )UPDATE|DELETE|MERGE|CALL)\b", re.IGNORECASE)
_SELECT = re.compile(r"\bSELECT\b", re.IGNORECASE)


def effect_of(sql: str) -> Effect:
    """What it does not know is a write."""
    match = _FIRST_WORD.match(sql)
    word = match[1].upper() if match else ""
    if word == "SAVEPOINT":
        return "savepoint"
    if word == "ROLLBACK":
        return "rollback"
    if (word in _MAY_WRITE or ";" in sql) and _WRITE.search(sql):
        return "write"
    if word in _NO_ROWS:
        return "read" if _SELECT.search(sql) else "none"
    return "read" if word in _READS else "write"
