"""Dataclasses from JSON values, with every field checked against its annotation."""

import dataclasses
import functools
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

from deeppool.errors import ProtocolError

Record = TypeVar("Record")

_hints = functools.cache(get_type_hints)


def from_json(kind: type[Record], value: object) -> Record:
    """Builds a record. Fields that have a default may be left out, so that a format can grow."""
    return cast(Record, _convert(kind, value, kind.__name__))


def _convert(kind: Any, value: object, place: str) -> object:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Union:
        return value if type(value) in parts else _convert(parts[0], value, place)
    if origin is list and isinstance(value, list):
        return [_convert(parts[0], item, f"{place}[{index}]") for index, item in enumerate(value)]
    if origin is dict and isinstance(value, dict):
        return {key: _convert(parts[1], item, f"{place}.{key}") for key, item in value.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
        return _record(kind, value, place)
    if kind is Any or type(value) is kind or (kind is float and type(value) is int):
        return value
    raise ProtocolError(f"{place} cannot be of type {type(value).__name__}.")


def _record(kind: Any, value: dict[str, object], place: str) -> object:
    hints = _hints(kind)
    for key in value.keys() - hints.keys():
        raise ProtocolError(f"{place} has no field {key!r}; its fields are {', '.join(hints)}.")
    for field in dataclasses.fields(kind):
        required = field.default is field.default_factory is dataclasses.MISSING
        if required and field.name not in value:
            raise ProtocolError(f"{place} lacks the field {field.name!r}.")
    return kind(**{key: _convert(hints[key], value[key], f"{place}.{key}") for key in value})
