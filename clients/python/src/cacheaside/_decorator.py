"""Turns a function's arguments into its key and tags."""

import inspect
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import partial, update_wrapper
from string import Formatter
from typing import Any, ParamSpec, Protocol, TypeVar, overload

from ._options import Defaults, Options, Plan
from ._reads import Loader
from ._runtime import Job
from ._values import Key, Keys, Loaded, T, T_co, listed

P = ParamSpec("P")
N_co = TypeVar("N_co", covariant=True)

_formatter = Formatter()


class Cached(Protocol[P, T_co, N_co]):
    """A function that reads through the cache."""

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T_co: ...

    def __get__(self, instance: object, owner: type | None = None) -> "Cached[..., T_co, N_co]": ...

    def key(self, *args: P.args, **kwargs: P.kwargs) -> Key:
        """The key that a call with these arguments reads."""

    def invalidate(self, *args: P.args, **kwargs: P.kwargs) -> N_co:
        """Invalidates that key."""


class Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Loaded[T]], /) -> Cached[P, T, int]: ...
    @overload
    def __call__(self, function: Callable[P, Loaded[T] | None], /) -> Cached[P, T | None, int]: ...
    @overload
    def __call__(self, function: Callable[P, T], /) -> Cached[P, T, int]: ...


class AsyncDecorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[P, Awaitable[Loaded[T]]], /
    ) -> Cached[P, Job[T], Job[int]]: ...
    @overload
    def __call__(
        self, function: Callable[P, Awaitable[Loaded[T] | None]], /
    ) -> Cached[P, Job[T | None], Job[int]]: ...
    @overload
    def __call__(self, function: Callable[P, Awaitable[T]], /) -> Cached[P, Job[T], Job[int]]: ...


def _names(template: str) -> set[str]:
    fields = (field for _, field, _, _ in _formatter.parse(template) if field is not None)
    return {re.split(r"[.\[]", field)[0] for field in fields}


class _Template:
    """A format string whose fields cannot pass for separators: ("a:b", "c") is not ("a", "b:c")."""

    def __init__(self, text: str) -> None:
        self._fields: list[tuple[str, str, str, dict[str, str]]] = []
        literals = [""]
        fields: list[tuple[str, str]] = []
        for literal, field, spec, conversion in _formatter.parse(text):
            literals[-1] += literal
            if field is not None:
                if conversion or (fields and not literals[-1]):
                    raise ValueError(f"{text!r}: fields need text between them, and take no '!'")
                fields.append((field, spec or ""))
                literals.append("")
        self._head = literals[0]
        for (field, spec), after in zip(fields, literals[1:], strict=True):
            escapes = {char: f"%{ord(char):02X}" for char in "%:" + after[:1]}
            self._fields.append((field, spec, after, escapes))

    def fill(self, arguments: dict[str, Any]) -> str:
        text = self._head
        for field, spec, after, escapes in self._fields:
            if field in arguments:
                value = arguments[field]
            else:
                value = _formatter.get_field(field, (), arguments)[0]
            kind: Any = type(value)
            if (
                kind not in (int, str)
                and kind.__repr__ is object.__repr__
                and kind.__str__ is object.__str__
            ):
                raise TypeError(
                    f"{{{field}}} would be a memory address: name one of its attributes"
                )
            part = format(value, spec)
            if not escapes.keys().isdisjoint(part):
                part = "".join([escapes.get(char, char) for char in part])
            text += part + after
        return text


class Binding:
    """One decorated function."""

    def __init__(
        self,
        function: Callable[..., Any],
        key: str | Callable[..., Key],
        ignore: Iterable[str],
        defaults: Defaults,
        options: Options,
    ) -> None:
        self._function = function
        self._signature = inspect.signature(function)
        self._plan, tags = defaults.split(options.copy())
        self._tags = listed(tags)
        self._key = key if callable(key) else _Template(key)

        parameters = self._signature.parameters
        plain = all(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters.values())
        self._positions = dict.fromkeys(parameters) if plain else None
        self._defaults = {
            p.name: p.default for p in parameters.values() if p.default is not p.empty
        }
        for text in (key, *self._tags):
            if isinstance(text, str) and (unknown := _names(text) - set(parameters)):
                raise ValueError(f"{text!r} names {sorted(unknown)}, which are not parameters")
        if not callable(key) and (missing := set(parameters) - _names(key) - set(listed(ignore))):
            raise ValueError(
                f"{key!r} leaves out {sorted(missing)}, so different calls would share one value:"
                " put them in the key, or in ignore="
            )

    def key(self, /, *args: Any, **kwargs: Any) -> Key:
        return self._key_of(args, kwargs)

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Key, Loader, Plan, Keys]:
        loader = partial(self._function, *args, **kwargs)
        tags = self._fill_tags(args, kwargs) if self._tags else ()
        return self._key_of(args, kwargs), loader, self._plan, tags

    def _key_of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Key:
        if isinstance(self._key, _Template):
            return self._key.fill(self._arguments(args, kwargs))
        return self._key(*args, **kwargs)

    def _fill_tags(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[Key]:
        # Tags are not escaped: the application spells them out to purge, and a clash costs a load.
        arguments = self._arguments(args, kwargs)
        for tag in self._tags:
            yield tag.format_map(arguments) if isinstance(tag, str) else tag

    def wrap(self, wrapper: Any, invalidate: Callable[[Key], Any]) -> Any:
        update_wrapper(wrapper, self._function)
        wrapper.key = self.key
        wrapper.invalidate = lambda *args, **kwargs: invalidate(self.key(*args, **kwargs))
        return wrapper

    def _arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        # Signature.bind costs a tenth of a hit, so it is kept for unusual calls.
        if self._positions is not None:
            given = dict(zip(self._positions, args))  # noqa: B905
            if not kwargs and len(args) == len(self._positions):
                return given
            given.update(kwargs)
            if len(given) == len(args) + len(kwargs):
                arguments = self._defaults | given
                if arguments.keys() == self._positions.keys():
                    return arguments
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound.arguments
