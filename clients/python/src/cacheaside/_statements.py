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
_MAY_WRITE = {"WITH", "EXPLAIN", "BEGIN"}
_BEGINS = {"BEGIN", "START", "SAVEPOINT", "XA"}
_WRITE = re.compile(r"\b(INSERT|REPLACE\s+INTO|(?<!FOR )UPDATE|DELETE|MERGE|CALL)\b", re.IGNORECASE)
_INTO = re.compile(r"\bINTO\b", re.IGNORECASE)
# One inside a string makes nonsense of what follows, which then counts as a write.
_SEPARATOR = re.compile(r";(?!\s*')")
_SELECT = re.compile(r"\bSELECT\b", re.IGNORECASE)


def statements_in(sql: object) -> list[str]:
    """What is not text counts as one statement that is not known."""
    return list(filter(str.strip, _SEPARATOR.split(sql))) if isinstance(sql, str) else [""]


def begins_transaction(sql: str) -> bool:
    return any(_first_word(each) in _BEGINS for each in statements_in(sql))


def _first_word(sql: str) -> str:
    match = _FIRST_WORD.match(sql)
    return match[1].upper() if match else ""


def effect_of(sql: str) -> Effect:
    """Of one statement. What it does not know is a write."""
    word = _first_word(sql)
    if word == "SAVEPOINT":
        return "savepoint"
    if word == "ROLLBACK":
        return "rollback"
    if (word in _MAY_WRITE and _WRITE.search(sql)) or _INTO.search(sql):
        return "write"
    if word in _NO_ROWS:
        return "read" if _SELECT.search(sql) else "none"
    return "read" if word in _READS else "write"
