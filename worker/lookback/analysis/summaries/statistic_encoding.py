"""Encodes the arguments and results of statistics as MessagePack.

Decoding imports nothing and calls no code that the data names: it only fills in the fields of Lookback's data classes.
"""

import dataclasses
import inspect
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import pyarrow as pa

_SEQUENCE_TYPES: dict[str, Any] = {cls.__name__: cls for cls in (list, tuple, set, frozenset)}
_MAPPING_TYPES: dict[str, Any] = {cls.__name__: cls for cls in (dict, Counter)}


class UnsupportedValueError(TypeError):
    """A value has no encoding that would decode to an equal one."""


def encode_key(value: Any) -> bytes:
    """Return bytes that identify `value` in any process. It may contain module-level functions."""
    return msgspec.msgpack.encode(_encode_node(value, allow_functions=True))


def encode_value(value: Any) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.CompressedOutputStream(sink, "zstd") as stream:
        stream.write(msgspec.msgpack.encode(_encode_node(value)))
    return bytes(sink.getvalue())


def decode_value(data: bytes) -> Any:
    return _decode_node(msgspec.msgpack.decode(pa.CompressedInputStream(pa.BufferReader(data), "zstd").read()))


def _encode_node(value: Any, *, allow_functions: bool = False) -> Any:
    """Return a scalar, or a list of a tag and the encoded parts of `value`."""

    def encode_parts(tag: str, parts: Iterable[Any]) -> list[Any]:
        return [tag, *(_encode_node(part, allow_functions=allow_functions) for part in parts)]

    cls = type(value)
    if value is None or cls in (bool, float, str, bytes):
        return value
    if cls is int:
        return value if value.bit_length() < 64 else ["int", hex(value)]
    if cls in _SEQUENCE_TYPES.values():
        return encode_parts(cls.__name__, value if cls in (list, tuple) else sorted(value, key=repr))
    if cls in _MAPPING_TYPES.values():
        return encode_parts(cls.__name__, [list(value), list(value.values())])
    if cls is defaultdict:
        return encode_parts("defaultdict", [value.default_factory(), dict(value)])
    if cls is np.ndarray and value.dtype.hasobject:
        return encode_parts("objects", [value.shape, value.ravel().tolist()])
    if cls is np.ndarray or isinstance(value, np.generic):
        tag, order = "array" if cls is np.ndarray else "scalar", "F" if np.isfortran(np.asarray(value)) else "C"
        return encode_parts(tag, [value.dtype.str, value.shape, order, value.tobytes(order)])
    if cls is pd.Categorical:
        return encode_parts("categorical", [value.codes, value.categories, value.ordered])
    if cls is pd.arrays.ArrowStringArray and value.dtype == "str":
        return encode_parts("text", [pa.array(value).to_pylist()])
    if cls is pd.RangeIndex:
        return encode_parts("range", [value.start, value.stop, value.step, value.name])
    if cls in (pd.Index, pd.CategoricalIndex):
        return encode_parts("index", [value.values, value.name])
    if cls is pd.MultiIndex:
        return encode_parts("multi_index", [list(value.levels), list(map(np.asarray, value.codes)), list(value.names)])
    if cls is pd.Series:
        return encode_parts("series", [value.values, value.index, value.name])
    if cls is pd.DataFrame:
        return encode_parts("frame", [[column.values for _, column in value.items()], value.index, value.columns])
    if allow_functions and inspect.isfunction(value):
        return ["function", _get_qualified_name(value)]
    return encode_parts("instance", [_get_qualified_name(cls), *(getattr(value, name) for name in _list_fields(cls))])


def _decode_node(node: Any) -> Any:
    if not isinstance(node, list):
        return node
    tag, parts = node[0], list(map(_decode_node, node[1:]))
    if tag in _SEQUENCE_TYPES:
        return _SEQUENCE_TYPES[tag](parts)
    if tag in _MAPPING_TYPES:
        return _MAPPING_TYPES[tag](dict(zip(*parts, strict=True)))
    match tag, parts:
        case "int", [digits]:
            return int(digits, 16)
        case "defaultdict", [default, items]:
            return defaultdict(type(default), items)
        case "objects", [shape, items]:
            return np.fromiter(items, object).reshape(shape)
        case "array" | "scalar", [dtype, shape, order, data]:
            array = np.frombuffer(bytearray(data), dtype).reshape(shape, order=order)
            return array if tag == "array" else array[()]
        case "categorical", [codes, categories, is_ordered]:
            return pd.Categorical.from_codes(codes, categories, is_ordered)
        case "text", [items]:
            return pd.array(items, dtype="str")
        case "range", [start, stop, step, name]:
            return pd.RangeIndex(start, stop, step, name=name)
        case "index", [values, name]:
            return pd.Index(values, values.dtype, name=name, tupleize_cols=False)
        case "multi_index", [levels, codes, names]:
            return pd.MultiIndex(levels, codes, names=names)
        case "series", [values, index, name]:
            return pd.Series(values, index, values.dtype, name)
        case "frame", [columns, index, names]:
            series = (pd.Series(values, dtype=values.dtype) for values in columns)
            return pd.DataFrame(dict(enumerate(series)), range(len(index))).set_axis(index).set_axis(names, axis=1)
        case "instance", [name, *values]:
            return _build_instance(name, values)
    raise UnsupportedValueError(f"Unknown tag {tag!r}.")


def _get_qualified_name(definition: Any) -> str:
    if not definition.__module__.startswith("lookback.") or not definition.__qualname__.isidentifier():
        raise UnsupportedValueError(f"{definition.__qualname__} is not defined at the top level of a Lookback module.")
    return f"{definition.__module__}:{definition.__qualname__}"


def _list_fields(cls: Any) -> list[str]:
    if dataclasses.is_dataclass(cls) and cls.__eq__ is not object.__eq__:
        return [field.name for field in dataclasses.fields(cls)]
    if names := getattr(cls, "_fields", None) or getattr(cls, "__struct_fields__", None):
        return list(names)
    raise UnsupportedValueError(f"{cls.__qualname__} is not a dataclass with equality, a NamedTuple or a Struct.")


def _build_instance(qualified_name: str, values: list[Any]) -> Any:
    module_name, _, class_name = qualified_name.partition(":")
    cls = getattr(sys.modules.get(module_name), class_name, None)
    if not isinstance(cls, type) or _get_qualified_name(cls) != qualified_name:
        raise UnsupportedValueError(f"{qualified_name} is not a class of an imported Lookback module.")
    fields = dict(zip(_list_fields(cls), values, strict=True))
    if not dataclasses.is_dataclass(cls):
        return cls(**fields)
    instance = object.__new__(cls)
    vars(instance).update(fields)
    return instance
