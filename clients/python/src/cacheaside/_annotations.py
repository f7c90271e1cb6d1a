"""Finds a loader's codec in its return annotation."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from functools import partial, reduce
from operator import or_
from types import MethodType, SimpleNamespace, UnionType
from typing import Any, Self, Union, get_args, get_origin, get_type_hints

from ._codecs import JSON, Codec, encode, own_codec
from ._errors import UnsupportedValue
from ._stats import log
from ._values import Loaded

# White space, so that any other reader still finds JSON.
_UNTYPED = b"\t"
_MAX_KNOWN = 4096
_known: dict[tuple[Any, ...], Codec] = {}


def codec_of(loader: Callable[..., Any], batch: bool = False) -> Codec:
    """Plain JSON if there is no annotation, or none that pydantic can use."""
    while isinstance(loader, partial):
        loader = loader.func
    annotations = getattr(loader, "__annotations__", None)
    if not annotations or (annotation := annotations.get("return")) is None:
        return JSON
    scope = _scope(loader) if isinstance(annotation, str) else None
    name = annotation, batch, scope, _receiver(loader)
    try:
        return _known[name]
    except KeyError:
        if len(_known) >= _MAX_KNOWN:
            _known.clear()
        return _known.setdefault(name, _make(loader, annotation, batch))
    except TypeError:
        return _make(loader, annotation, batch)


def class_of(receiver: Any) -> type:
    """For a method's `self` or `cls`."""
    return receiver if isinstance(receiver, type) else type(receiver)


def _receiver(loader: Any) -> type | None:
    return class_of(loader.__self__) if type(loader) is MethodType else None


def _scope(loader: Any) -> tuple[Any, ...]:
    """What decides the meaning of an annotation's text: where it is, and any local classes."""
    scope = [getattr(loader, name, None) for name in ("__module__", "__qualname__")]
    scope.append(id(getattr(loader, "__globals__", None)))
    for cell in getattr(loader, "__closure__", None) or ():
        with suppress(ValueError):
            if isinstance(cell.cell_contents, type):
                scope.append(cell.cell_contents)
    return tuple(scope)


def _lenient(typed: Codec) -> Codec:
    """Annotations are often loose. A value that does not fit one may still be plain JSON."""

    def dump(value: Any) -> bytes:
        try:
            return encode(typed, value)
        except UnsupportedValue:
            with suppress(UnsupportedValue):
                return _UNTYPED + encode(JSON, value)
            raise

    def load(data: bytes) -> Any:
        return JSON.decode(data) if data.startswith(_UNTYPED) else typed.decode(data)

    return own_codec(dump, load)


def _make(loader: Callable[..., Any], annotation: Any, batch: bool) -> Codec:
    try:
        kind = _value_type(_evaluate(inspect.unwrap(loader), annotation, _receiver(loader)))
        if batch:
            is_map = issubclass(get_origin(kind) or object, Mapping)
            kind = _value_type(get_args(kind)[1]) if is_map else Any
        return JSON if kind in (Any, object) else _lenient(Codec.of(kind))
    except Exception as error:
        # Plain JSON still refuses whatever it would change.
        log.debug("%r gives no codec: %r", annotation, error)
        return JSON


def _evaluate(function: Any, annotation: Any, receiver: type | None) -> Any:
    """The return annotation alone: those of parameters may name what is never imported."""
    enclosing: Mapping[str, Any] = {}
    with suppress(TypeError, ValueError):
        enclosing = inspect.getclosurevars(function).nonlocals
    holder = SimpleNamespace(__annotations__={"return": annotation})
    names = getattr(function, "__globals__", {})
    owner = _defining_class(function, receiver)
    local = {**enclosing, **(_types_in(owner) if owner else {})}
    kind = get_type_hints(holder, names, local, include_extras=True)["return"]
    return _with_self(kind, receiver or owner)


def _defining_class(function: Any, receiver: type | None) -> type | None:
    path = getattr(function, "__qualname__", "").rpartition(".")[0]
    for base in receiver.__mro__ if receiver else ():
        if base.__qualname__ == path:
            return base
    first, *rest = path.split(".")
    found = getattr(function, "__globals__", {}).get(first)
    for name in rest:
        found = getattr(found, name, None)
    return found if isinstance(found, type) else None


def _types_in(owner: type) -> dict[str, Any]:
    """Not its other attributes: a method may be called `list`, and a field `date`."""
    names = {owner.__name__: owner, **vars(owner)}
    return {name: each for name, each in names.items() if isinstance(each, type) or get_args(each)}


def _with_self(kind: Any, owner: type | None) -> Any:
    if kind is Self:
        return owner or Any
    arguments = tuple(_with_self(each, owner) for each in get_args(kind))
    if arguments == get_args(kind):
        return kind
    origin: Any = get_origin(kind)
    return reduce(or_, arguments) if origin is UnionType else origin[arguments]


def _value_type(kind: Any) -> Any:
    """What is stored: `User`, for `Awaitable[Loaded[User] | None]`."""
    origin, arguments = get_origin(kind) or kind, get_args(kind)
    if origin in (Loaded, Awaitable, Coroutine):
        return _value_type(arguments[-1]) if arguments else Any
    if origin in (Union, UnionType):
        return reduce(or_, [_value_type(each) for each in arguments if each is not type(None)])
    return kind
