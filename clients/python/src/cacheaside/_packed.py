"""Arguments that are put in wire form once, for a long command that goes to many servers."""

from collections.abc import Sequence


class Packed:
    """Stands for all of them, as the last argument of a command for `Link.send_to`."""

    def __init__(self, arguments: Sequence[bytes]) -> None:
        self._count = len(arguments)
        self._data = b"".join([b"$%d\r\n%b\r\n" % (len(each), each) for each in arguments])

    def after(self, first: Sequence[bytes]) -> list[bytes]:
        """The whole command."""
        return [b"*%d\r\n" % (len(first) + self._count) + Packed(first)._data, self._data]
