"""The errors that this package raises. A loader's own error passes through unchanged."""

from collections.abc import Sequence

from ._values import Key


class CacheError(Exception):
    """The base of this package's errors."""


class Unavailable(CacheError):
    """There is no value to give, and the source must not be asked for one: answer 503."""


class WaitTimeout(Unavailable):
    """Another caller's load, or a free load slot, took longer than `wait`."""


class Outdated(Unavailable):
    """The loader kept returning a version below the one that the source is known to be at."""


class UnsupportedValue(CacheError, TypeError):
    """The codec cannot store a value so that it comes back equal."""


class BufferWriteError(CacheError):
    """A buffer did not confirm a write. It has not been sent again, nor saved in any other way."""

    def __init__(self, message: str, maybe_taken: bool = True) -> None:
        super().__init__(message)
        self.maybe_taken = maybe_taken
        """If so, sending an add again may count it twice."""


class InvalidationError(CacheError):
    """Redis did not confirm an invalidation. Other processes may see old values until it does."""

    def __init__(self, message: str, keys: Sequence[Key] = ()) -> None:
        super().__init__(message)
        self.keys = tuple(keys)
        """The keys that were not confirmed. Empty for a purge."""
