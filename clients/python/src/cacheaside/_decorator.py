"""Makes a function its own loader, with a key and tags from its arguments."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator
from functools import partial, update_wrapper
from types import MethodType
from typing import Any, ParamSpec, Protocol, TypeVar, overload

from wrapt import CallableObjectProxy

from ._annotations import class_of
from ._codecs import Codec
from ._keys import Template, parameters_in
from ._options import Defaults, Options, Plan
from ._runtime import Job
from ._values import Key, Keys, Loaded, T, T_co, listed

P = ParamSpec("P")
N_co = TypeVar("N_co", covariant=True)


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
        self._options = options.copy()
        self._tags = listed(self._options.pop("tags", ()))
        self._key = key if callable(key) else Template(key)
        # The plan waits for the first call: by then the cache is configured, and the names in the
        # return annotation exist. A bad option need not.
        defaults.plan(self._options.copy())
        self._planned: dict[type | None, tuple[Defaults, Plan]] = {}

        parameters = self._signature.parameters
        plain = all(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters.values())
        self._positions = dict.fromkeys(parameters) if plain else None
        self._shortcut = None
        if plain and isinstance(self._key, Template):
            self._shortcut = self._key.shortcut(list(parameters))
        self._defaults = {
            p.name: p.default for p in parameters.values() if p.default is not p.empty
        }
        for text in (key, *self._tags):
            if isinstance(text, str) and (unknown := parameters_in(text) - set(parameters)):
                raise ValueError(f"{text!r} names {sorted(unknown)}, which are not parameters")
        if not callable(key) and (
            missing := set(parameters) - parameters_in(key) - set(listed(ignore))
        ):
            raise ValueError(
                f"{key!r} leaves out {sorted(missing)}, so different calls would share one value:"
                " put them in the key, or in ignore="
            )
        scope = getattr(function, "__qualname__", "").split(".")[-2:-1]
        self._class_name = scope[0] if scope and scope != ["<locals>"] else None
        self._takes_self = next(iter(parameters), None) in ("self", "cls")

    def key(self, /, *args: Any, **kwargs: Any) -> Key:
        # Through another decorator a method is not bound, and would take an argument for `self`.
        if self._takes_self and self._class_name and args and not self._is_self(args[0]):
            raise TypeError(f"this method is not bound: pass its {self._class_name} first")
        return self.key_of(args, kwargs)

    def _is_self(self, value: Any) -> bool:
        kind = value if isinstance(value, type) else value.__class__
        return value is None or any(each.__name__ == self._class_name for each in kind.__mro__)

    def plan(self, defaults: Defaults, args: tuple[Any, ...]) -> Plan:
        # A method that returns Self has a codec for each subclass.
        receiver = class_of(args[0]) if self._takes_self and args else None
        planned = self._planned.get(receiver)
        if planned is None or planned[0] is not defaults:
            loader = MethodType(self._function, receiver) if receiver else self._function
            plan, _ = defaults.split(self._options.copy(), loader)
            planned = self._planned[receiver] = defaults, plan
        return planned[1]

    def tags(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Keys:
        return self._fill_tags(args, kwargs) if self._tags else ()

    def key_of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Key:
        if self._shortcut and not kwargs and (key := self._shortcut(args)):
            return key
        if isinstance(self._key, Template):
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
        return _Method(wrapper) if self._class_name or self._takes_self else wrapper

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


def codec_behind(key_of: object, defaults: Defaults) -> Codec | None:
    """The codec of the function whose `.key` this is, as a batch shares its entries."""
    function, args = (key_of.func, key_of.args) if isinstance(key_of, partial) else (key_of, ())
    binding = getattr(function, "__self__", None)
    return binding.plan(defaults, args).codec if isinstance(binding, Binding) else None


class _Proxy(CallableObjectProxy):  # type: ignore[type-arg]
    """Passes for what it wraps, with frameworks that ask `inspect` or pickle it."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        if inspect.ismethod(self.__wrapped__):
            return self.__wrapped__.__reduce_ex__(protocol)
        return self.__wrapped__.__qualname__


class _Method(_Proxy):
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        return _BoundMethod(self.__wrapped__.__get__(instance, owner))


class _BoundMethod(_Proxy):
    """Binds `key` and `invalidate` too."""

    @property
    def key(self) -> Callable[..., Key]:
        return partial(self.__wrapped__.key, self.__self__)

    @property
    def invalidate(self) -> Callable[..., Any]:
        return partial(self.__wrapped__.invalidate, self.__self__)
