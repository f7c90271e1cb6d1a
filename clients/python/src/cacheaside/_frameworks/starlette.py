"""Makes the caller's views those of the request, in FastAPI and Starlette."""

from collections.abc import Callable
from typing import Any

from wrapt import wrap_function_wrapper

from .._near import stop_all
from .._views import View, views


def watch_requests(applications: Any) -> None:
    wrap_function_wrapper(applications.Starlette, "__call__", _serve)


def watch_thread_pool(to_thread: Any) -> None:
    wrap_function_wrapper(to_thread, "run_sync", _run_in_thread)


async def _serve(call: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
    """A request's task inherits from the server's, where start-up code may have left a session."""
    scope = args[0] if args else kwargs["scope"]
    # A mounted application carries on with the outer one's request.
    mark = views.set(views.get() if "app" in scope else ())
    try:
        return await call(*args, **kwargs)
    finally:
        views.reset(mark)
        if scope["type"] == "lifespan":
            # After SIGTERM uvicorn ends by that signal, with no atexit. An await would let it.
            stop_all()


async def _run_in_thread(call: Callable[..., Any], _: object, args: Any, kwargs: Any) -> Any:
    """A blocking dependency runs in a copy of the context, but the endpoint must see its views."""
    if not args:
        return await call(**kwargs)
    opened: list[View] = []

    def run(*arguments: Any) -> Any:
        try:
            return args[0](*arguments)
        finally:
            opened.extend(views.get())

    try:
        return await call(run, *args[1:], **kwargs)
    finally:
        for view in opened:
            if view.is_open():
                view.join()
