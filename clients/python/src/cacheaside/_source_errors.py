"""Tells a source that is failing from one that answers with an error, such as "not found".

Libraries are known by the names of their error classes, so that none has to be imported.
"""

import errno
import re
import socket

from ._errors import CacheError

_BUILT_IN = (ConnectionError, TimeoutError, socket.gaierror)
_ERRNOS = {errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETUNREACH}
_NAMES = re.compile(
    r"Time[dD]?[oO]ut|DeadlineExceeded|Disconnection|ServerDisconnected|NetworkError|ServiceUnavailable"
    r"|Connect(ion|or)?(Error|Failure|Closed|Lost)"
)

# Drivers raise these for a lost connection, but also for a missing column or a deadlock.
_DRIVER_NAMES = {"OperationalError", "InterfaceError"}
# No connection, too many of them, a shutdown, a statement that timed out. Not a lock that is
# taken: NOWAIT gives the same error as a long wait, and the next caller may well get the lock.
_SQL_STATES = ("08", "53300", "57", "HYT")
_MYSQL_CODES = {0, 1040, 1053, 1203, 1927, 1969, 3024, 4031, *range(2002, 2007), 2013, 2055}
_SQLITE_NAMES = ("SQLITE_CANTOPEN", "SQLITE_IOERR")


def source_is_failing(
    error: BaseException, more: tuple[type[Exception], ...], outer: BaseException | None = None
) -> bool:
    """`outer` is what the caller was handling before the load, which is no cause of its error."""
    seen = {id(outer)}
    errors = [error]
    while errors:
        error = errors.pop()
        if isinstance(error, more) or _is_failure(error):
            return True
        seen.add(id(error))
        causes = [error.__cause__ if error.__suppress_context__ else error.__context__]
        if isinstance(error, BaseExceptionGroup):
            causes += error.exceptions
        errors += [cause for cause in causes if cause is not None and id(cause) not in seen]
    return False


def _is_failure(error: BaseException) -> bool:
    if isinstance(error, CacheError):
        return False
    if isinstance(error, _BUILT_IN) or (isinstance(error, OSError) and error.errno in _ERRNOS):
        return True
    names = {kind.__name__ for kind in type(error).__mro__}
    if any(map(_NAMES.search, names)):
        return True
    state = getattr(error, "sqlstate", None) or getattr(error, "pgcode", None)
    if isinstance(state, str) and state.startswith(_SQL_STATES):
        return True
    # Django and SQLAlchemy wrap the driver's error in one of the same name. The cause decides.
    if names.isdisjoint(_DRIVER_NAMES) or error.__cause__ is not None:
        return False
    if error.args and isinstance(error.args[0], int):
        return error.args[0] in _MYSQL_CODES
    if name := getattr(error, "sqlite_errorname", None):
        return bool(name.startswith(_SQLITE_NAMES))
    # With no code at all, the error did not come from the server.
    return not state
