"""Makes keys: from a call's arguments, and within a namespace."""

import json
import re
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import MAX_PREC, Context, Decimal
from enum import Enum
from string import Formatter
from typing import Any
from uuid import UUID

from ._values import Key, Keys, listed

_formatter = Formatter()

# No escaped string starts so, which keeps None apart from "None".
_NOT_TEXT = "%~"
_FORMATTABLE = (str, int, float, Decimal, date, time)
_EXACT = Context(prec=MAX_PREC)


class Namespace:
    """Turns the application's keys, tags and prefixes into the server's."""

    def __init__(self, name: str | None) -> None:
        if name is not None and not isinstance(name, str):
            raise TypeError(f"a namespace is a str, not {name!r}")
        self._prefix = f"{name.removesuffix(':')}:".encode() if name else b""

    def add(self, key: Key) -> bytes:
        if isinstance(key, str):
            return self._prefix + key.encode()
        if isinstance(key, bytes):
            return self._prefix + key
        raise TypeError(f"a key, tag or prefix is a str or bytes, not {key!r}")

    def add_all(self, keys: Keys) -> tuple[bytes, ...]:
        return tuple(dict.fromkeys(map(self.add, listed(keys))))

    def remove(self, key: bytes) -> Key:
        return readable(key.removeprefix(self._prefix))


def readable(key: bytes) -> Key:
    try:
        return key.decode()
    except UnicodeDecodeError:
        return key


def parameters_in(template: str) -> set[str]:
    fields = (field for _, field, _, _ in _formatter.parse(template) if field is not None)
    return {re.split(r"[.\[]", field)[0] for field in fields}


class Template:
    """A format string whose fields cannot pass for separators: ("a:b", "c") is not ("a", "b:c")."""

    def __init__(self, text: str) -> None:
        self._fields: list[tuple[str, str, str, dict[str, str]]] = []
        literals = [""]
        fields: list[tuple[str, str]] = []
        for literal, field, spec, conversion in _formatter.parse(text):
            literals[-1] += literal
            if field is not None:
                if conversion or (fields and literals[-1][:1] in ("", "%")):
                    raise ValueError(
                        f"{text!r}: fields need text other than '%' between them, and take no '!'"
                    )
                fields.append((field, spec or ""))
                literals.append("")
        self._head = literals[0]
        for (field, spec), after in zip(fields, literals[1:], strict=True):
            escapes = {char: _escaped(char) for char in "%:" + after[:1]}
            self._fields.append((field, spec, after, escapes))

    def fill(self, arguments: dict[str, Any]) -> str:
        text = self._head
        for field, spec, after, escapes in self._fields:
            if field in arguments:
                value = arguments[field]
            else:
                value = _formatter.get_field(field, (), arguments)[0]
            if type(value) in (str, int):
                part = format(value, spec)
            else:
                mark, part = _spell(field, value, spec)
                text += mark
            if not escapes.keys().isdisjoint(part):
                part = "".join([escapes.get(char, char) for char in part])
            text += part + after
        return text

    def shortcut(self, names: list[str]) -> Callable[[tuple[Any, ...]], str | None] | None:
        """`fill` in a third of the time, for these arguments in order, if none needs escaping."""
        text, places = _braced(self._head), []
        for field, spec, after, _ in self._fields:
            if spec or field not in names or after[:1].isalnum() or after[:1] == "-":
                return None
            places.append(names.index(field))
            text += f"{{{places[-1]}}}{_braced(after)}"
        count, spell = len(names), text.format

        def fill(values: tuple[Any, ...]) -> str | None:
            if len(values) != count:
                return None
            for place in places:
                kind = type(values[place])
                if not (kind is int or (kind is str and values[place].isalnum())):
                    return None
            return spell(*values)

        return fill


def _braced(literal: str) -> str:
    return literal.replace("{", "{{").replace("}", "}}")


def _escaped(char: str) -> str:
    return "".join(f"%{byte:02X}" for byte in char.encode())


def _spell(field: str, value: Any, spec: str) -> tuple[str, str]:
    value = _underlying(value)
    # Ids are spelt as other programs would spell them.
    if type(value) in (str, int, UUID) or (spec and isinstance(value, _FORMATTABLE)):
        return "", format(value, spec)
    try:
        return _NOT_TEXT, _literal(value)
    except TypeError as error:
        raise TypeError(
            f"{{{field}}} cannot be part of a key, as {error}: name one of its attributes, such as"
            f" {{{field}.id}}, or give a key function"
        ) from None


def _underlying(value: Any) -> Any:
    """The str or int that a subclass, such as a StrEnum, is equal to, whatever it prints as."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int) and not isinstance(value, bool):
        return int.__index__(value)
    return value


def _literal(value: Any) -> str:
    """The same text for equal values of a type, in any process, and another for any other."""
    value = _underlying(value)
    if isinstance(value, Enum):
        return f"{type(value).__qualname__}({_literal(value.value)})"
    # Exact types: a subclass may hold more than these would show, as Django's QueryDict does.
    if spell := _SPELLINGS.get(type(value)):
        return spell(value)
    if isinstance(value, UUID):
        return f"UUID({value})"
    raise TypeError(f"a {type(value).__name__} has no text that is sure to tell it from another")


def _listing(name: str, parts: Any) -> str:
    return f"{name}({','.join(parts)})"


def _dated(value: date | time) -> str:
    zone = getattr(getattr(value, "tzinfo", None), "key", "")
    return f"{type(value).__name__}({value.isoformat()}{zone})"


_SPELLINGS: dict[type, Callable[[Any], str]] = {
    type(None): repr,
    bool: repr,
    int: repr,
    float: repr,
    str: json.dumps,
    bytes: lambda value: f"bytes({value.hex()})",
    Decimal: lambda value: f"Decimal({value.normalize(_EXACT)})",
    date: _dated,
    time: _dated,
    datetime: _dated,
    timedelta: lambda value: f"timedelta({value // timedelta.resolution})",
    list: lambda value: _listing("list", map(_literal, value)),
    tuple: lambda value: _listing("tuple", map(_literal, value)),
    set: lambda value: _listing("set", sorted(map(_literal, value))),
    frozenset: lambda value: _listing("set", sorted(map(_literal, value))),
    dict: lambda value: _listing(
        "dict", sorted(f"{_literal(key)}={_literal(item)}" for key, item in value.items())
    ),
}
