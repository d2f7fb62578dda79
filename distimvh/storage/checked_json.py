"""Frozen dataclasses as JSON that carries its own format number and checksum.

A record whose checksum holds is as its writer meant it. So what we do not know in it comes from a later release, and
is neither damage nor ours to drop.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import Field, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from distimvh.digests import digest_json
from distimvh.errors import DamagedError, InputError

NEWEST_FORMAT = 3
# What segments, layers and receipts state, since their fields have not changed since. A write that repeats an earlier
# one stores them again under the same name, and must leave the bytes that the index refers to.
_RECORD_FORMAT = 2
T = TypeVar("T")


class UnknownContentError(Exception):
    """Raised while a record is parsed, with what it holds that this release does not know."""


def damaged(location: object, problem: str, remedy: str = "restore it from a copy") -> DamagedError:
    return DamagedError(f"{location}: {problem}; {remedy}")


def _key(field: Field[Any]) -> str:
    """A field's key in JSON: its name, unless its metadata gives another."""
    return field.metadata.get("key", field.name)


def _is_written(record: Any, field: Field[Any]) -> bool:
    """An optional field is left out at its default, so that records without it keep the bytes they always had."""
    return not field.metadata.get("is_optional") or getattr(record, field.name) != field.default


def plain(value: Any) -> Any:
    if is_dataclass(value):
        return {_key(field): plain(getattr(value, field.name)) for field in fields(value) if _is_written(value, field)}
    return [plain(item) for item in value] if isinstance(value, tuple) else value


def dump(record: Any) -> bytes:
    """A record as JSON with its checksum, and with a format number if it has no `format` field of its own."""
    body = {"format": _RECORD_FORMAT} | plain(record)
    return json.dumps(body | {"checksum": digest_json(body)}, separators=(",", ":"), sort_keys=True).encode()


def parse(kind: type[T], data: bytes, location: object, upgrade: Callable[[Any], Any] = lambda body: body) -> T:
    """A record of this `kind`, checked. `upgrade` takes the fields of any released format to those of `kind`."""
    with _interpreting(location):
        body = json.loads(data)
        if body.pop("checksum") != digest_json(body):
            raise ValueError("its checksum does not match")
        if body["format"] not in range(1, NEWEST_FORMAT + 1):
            raise UnknownContentError(f"index format {body['format']!r}")
        if "format" not in _hints(kind):
            del body["format"]
        return from_plain(kind, upgrade(body))


def dump_line(record: Any) -> bytes:
    """A record without a format or a checksum, for a file that has its own."""
    return json.dumps(plain(record), separators=(",", ":"), sort_keys=True).encode()


def parse_line(kind: type[T], line: bytes, location: object) -> T:
    with _interpreting(location):
        return from_plain(kind, json.loads(line))


@contextmanager
def _interpreting(location: object) -> Iterator[None]:
    try:
        yield
    except UnknownContentError as unknown:
        raise InputError(f"{location}: has {unknown}, which this release does not know; upgrade distimvh") from None
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise damaged(location, f"is damaged ({error})") from error


_hints: Any = cache(get_type_hints)
_is_record: Any = cache(is_dataclass)
_names_by_key: Any = cache(lambda record: {_key(field): field.name for field in fields(record)})


def from_plain(kind: Any, value: Any) -> Any:
    """Return a value of type `kind` from its JSON form, checked. This is the inverse of `plain`."""
    if kind in (int, str, bool, float):
        if type(value) is not kind or (kind is int and not 0 <= value < 2**63):
            raise TypeError(f"{value!r:.40} is not a valid {kind.__name__}")
        return value
    if _is_record(kind):
        if isinstance(value, kind):  # An upgrade has made it.
            return value
        if hasattr(kind, "upgraded"):  # It takes the fields that any release wrote to today's.
            value = kind.upgraded(value)
        names = _names_by_key(kind)
        if unknown := value.keys() - names.keys():
            raise UnknownContentError(f"a field {min(unknown)!r}")
        return kind(**{names[key]: from_plain(_hints(kind)[names[key]], item) for key, item in value.items()})
    if kind is Any:
        return value
    inner = get_args(kind)
    if isinstance(kind, UnionType):
        return None if value is None else from_plain(inner[0], value)
    if get_origin(kind) is tuple:
        return tuple(from_plain(inner[0], item) for item in value)
    return {name: from_plain(inner[1], item) for name, item in value.items()}
