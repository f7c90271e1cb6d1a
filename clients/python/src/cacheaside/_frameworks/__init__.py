"""Reports the transactions and sessions of Django and SQLAlchemy to `_views`.

Nothing here imports those libraries. Each module is loaded when the application imports its
library, or at once if it already has. The first call to a cache would be too late, as the
transaction around that call has begun by then.
"""

from functools import partial
from importlib import import_module

from wrapt import register_post_import_hook

_WATCHERS = {
    "django.db.backends.base.base": ("django", "watch"),
    "sqlalchemy": ("sqlalchemy", "watch_connections"),
    "sqlalchemy.orm": ("sqlalchemy", "watch_sessions"),
    "starlette.applications": ("starlette", "watch_requests"),
    "anyio.to_thread": ("starlette", "watch_thread_pool"),
}


def watch() -> None:
    for library, (module, function) in _WATCHERS.items():
        register_post_import_hook(partial(_start, module, function), library)


def _start(module: str, function: str, library: object) -> None:
    getattr(import_module(f"{__name__}.{module}"), function)(library)
