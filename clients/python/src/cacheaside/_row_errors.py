"""Tells an error that is a row's own fault from one that another attempt may get past.

As in `_source_errors`, libraries are known by their errors' names and attributes.
"""

from collections.abc import Iterator

from ._source_errors import source_is_failing

# Of classes 22 and 23, or filed elsewhere by MySQL, whose drivers may not give the SQLSTATE.
_MYSQL_CODES = {
    *(1022, 1048, 1062, 1169, 1216, 1217, 1451, 1452, 1557, 1586, 1761, 1762, 1859, 3819, 4025),
    *(1263, 1264, 1265, 1292, 1300, 1365, 1366, 1367, 1406, 1411, 1416, 1441, 1690, 3140, 3854),
}
# A mistake in the SQL, which MySQL files under class 23.
_AMBIGUOUS_COLUMN = 1052
_SQLITE_NAMES = ("SQLITE_CONSTRAINT", "SQLITE_MISMATCH", "SQLITE_TOOBIG")
_DUPLICATES = {"23505", 1062, "SQLITE_CONSTRAINT_PRIMARYKEY", "SQLITE_CONSTRAINT_UNIQUE"}
_LOCK_TIMEOUTS = {"55P03", 1205}
_UNPARSED = {"ValueError", "ArithmeticError", "ValidationError", "DataError"}


def is_duplicate(error: BaseException) -> bool:
    return not _DUPLICATES.isdisjoint(_codes(_causes(error)))


def is_lock_timeout(error: BaseException) -> bool:
    return not _LOCK_TIMEOUTS.isdisjoint(_codes(_causes(error)))


def is_rows_fault(error: BaseException) -> bool:
    # What the database said decides, whatever the application has wrapped it in.
    if codes := list(_codes(_causes(error))):
        return _blame_a_row(codes)
    # An error that it was handling, with no `from`, can clear the row but not convict it.
    handled = list(_codes(_causes(error, or_handled=True)))
    if (handled and not _blame_a_row(handled)) or source_is_failing(error, (OSError,)):
        return False
    return any(not _UNPARSED.isdisjoint(_names(each)) for each in _causes(error))


def is_undecodable(error: BaseException) -> bool:
    """A codec may raise anything for bad bytes, but may also have lost its key server."""
    return not source_is_failing(error, (MemoryError,))


def _blame_a_row(codes: list[str | int]) -> bool:
    return _AMBIGUOUS_COLUMN not in codes and any(
        code.startswith(("22", "23", *_SQLITE_NAMES))
        if isinstance(code, str)
        else code in _MYSQL_CODES
        for code in codes
    )


def _codes(errors: list[BaseException]) -> Iterator[str | int]:
    for each in errors:
        for name in ("sqlstate", "pgcode", "sqlite_errorname"):
            if isinstance(code := getattr(each, name, None), str):
                yield code
        if "DatabaseError" in _names(each) and each.args and isinstance(each.args[0], int):
            yield each.args[0]


def _names(error: BaseException) -> set[str]:
    return {kind.__name__ for kind in type(error).__mro__}


def _causes(error: BaseException, or_handled: bool = False) -> list[BaseException]:
    causes: list[BaseException] = []
    each: BaseException | None = error
    while each is not None and each not in causes:
        causes.append(each)
        each = each.__context__ if or_handled and each.__cause__ is None else each.__cause__
    return causes
