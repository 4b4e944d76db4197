"""Records to stream fields and back. What comes back is untrusted: it is checked before anything is built."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import msgpack
import numpy as np

from stillskip import limits
from stillskip.errors import RecordError
from stillskip.records.hashing import VERSION, record_hash, repair_hash
from stillskip.records.meta import Meta
from stillskip.records.record import DTYPES, Record
from stillskip.records.repairs import INDEX_DTYPE, Repairs, int8_row

_TYPES: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(("camera", "model", "revision", "preprocess", "dtype", "mode"), str),
    **dict.fromkeys(("epoch", "seq", "width", "total"), int),
    **dict.fromkeys(("grid", "index", "counts", "pts", "time_ns", "frame_times"), list),
    **dict.fromkeys(("ratio", "second_per_grid_t"), (int, float)),
}
Fields = dict[bytes, bytes | memoryview]
_ID = re.compile(r"[0-9]{1,20}-[0-9]{1,20}")
_REPAIR_FIELDS = (b"repair_dtype", b"repair_index", b"repairs")  # in the order in which they are hashed


def encode(record: Record) -> Fields:
    """The rows are not copied."""
    return {
        b"v": str(VERSION).encode(),
        b"hash": record.hash.encode(),
        b"tokens": str(record.tokens).encode(),
        b"embeds": record.rows.reshape(-1).view(np.uint8).data,
        b"meta": msgpack.packb(record.meta),
    } | encode_repairs(record)


def encode_repairs(record: Record) -> Fields:
    """They are wholly in fields of their own. So what an older release copies of a record is a sound one without."""
    if (repairs := record.repairs) is None:
        return {}
    dtype = "int8" if repairs.in_int8 else record.meta["dtype"]
    values = dtype.encode(), repairs.index.astype(INDEX_DTYPE).tobytes(), repairs.data.reshape(-1).data
    fields: Fields = dict(zip(_REPAIR_FIELDS, values, strict=True))
    return fields | {b"repair_hash": repair_hash(record.hash, values).encode()}


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise RecordError(problem)


def _all(values: Any, length: int, kinds: tuple[type, ...] = (int,)) -> bool:
    return (
        isinstance(values, list)
        and len(values) == length
        and all(type(value) in kinds and -(2**63) < value < 2**63 for value in values)
    )


def _no_extensions(code: int, data: bytes) -> None:
    raise ValueError("extension type")


def _check_meta(meta: Any, tokens: int) -> None:
    _require(isinstance(meta, dict), "meta is not a map")
    for name, kind in _TYPES.items():
        _require(isinstance(meta.get(name), kind), f"meta.{name} is missing or has the wrong type")
    _require(meta["dtype"] in DTYPES, f"meta.dtype is not one of {', '.join(DTYPES)}")
    _require(0 < meta["width"] <= 2**20, "meta.width is out of range")
    _require(_all(meta["grid"], 3) and min(meta["grid"]) > 0, "meta.grid is not three positive integers")
    steps, total = meta["grid"][0], math.prod(meta["grid"])
    _require(total <= limits.CLIP_TOKENS, f"meta.grid is over the limit of {limits.CLIP_TOKENS} tokens")
    _require(total == meta["total"], "meta.total does not match meta.grid")
    _require(_all(meta["index"], tokens), "meta.index does not have one integer per token")
    index = np.array(meta["index"], np.int64)
    _require(
        ((index >= 0) & (index < total)).all() and (np.diff(index) > 0).all(),
        "meta.index is not ascending within the grid",
    )
    counts = np.bincount(index // (total // steps), minlength=steps).tolist()
    _require(counts == meta["counts"], "meta.counts does not match meta.index")
    _require(not tokens or counts[0] == total // steps, "the first step is not whole")
    _require(tokens or "same_as" in meta, "the record has neither rows nor same_as")
    _require(
        all(isinstance(meta[k], str) and _ID.fullmatch(meta[k]) for k in ("same_as", "previous") if k in meta),
        "meta names an entry by a malformed id",
    )
    _require(isinstance(meta.get("same_hash", ""), str), "meta.same_hash is not text")
    _require(isinstance(meta.get("geometry", ""), str), "meta.geometry is not text")
    _require(_all([meta.get("missed", 0)], 1), "meta.missed is not an integer")
    _require(_all([meta.get("max_error", 0)], 1, (int, float)), "meta.max_error is not a number")
    for name in ("resumed", "thinned", "thinned_pts"):
        _require(isinstance(meta.get(name, []), list), f"meta.{name} is not a list")
    _require(_all([meta.get("priority", 0)], 1), "meta.priority is not an integer")
    _require(meta.get("frames_per_step", 1) in (1, 2), "meta.frames_per_step is neither 1 nor 2")
    _require(0 <= meta["second_per_grid_t"] < 2**31, "meta.second_per_grid_t is out of range")
    _require(_all(meta.get("changed", counts), steps), "meta.changed lacks a count for every step")
    _require(
        _all(meta["time_ns"], steps) and _all(meta["pts"], steps, (int, float)), "meta lacks a time for every step"
    )
    _require(len(meta["frame_times"]) == steps, "meta.frame_times lacks a step")
    for pts, times in zip(meta["pts"], meta["frame_times"], strict=True):
        _require(times and (_all(times, 1, (float,)) or _all(times, 2, (float,))), "meta.frame_times is malformed")
        _require(abs(pts - meta["pts"][0] - times[0]) < 1e-3, "meta.pts does not match meta.frame_times")


def decode_meta(packed: bytes, tokens: int) -> Meta:
    most = min(limits.CLIP_TOKENS, len(packed))
    try:
        meta = msgpack.unpackb(packed, ext_hook=_no_extensions, max_array_len=most, max_map_len=1024)
    except (ValueError, TypeError, MemoryError, msgpack.UnpackException):
        raise RecordError("meta is not plain msgpack") from None
    _check_meta(meta, tokens)
    return meta


def _decode_repairs(record: Record, fields: Mapping[bytes, bytes]) -> Repairs:
    for name in (*_REPAIR_FIELDS, b"repair_hash"):
        _require(name in fields, f"it has repairs, but no field {name.decode()}")
    dtype, packed_index, data = values = [fields[name] for name in _REPAIR_FIELDS]
    count, odd_bytes = divmod(len(packed_index), INDEX_DTYPE.itemsize)
    most = limits.RECORD_BYTES
    _require(record.rows.nbytes + len(data) <= most, f"with its repairs it is over the limit of {most} bytes")
    _require(count <= record.total - record.tokens and not odd_bytes, "repair_index has the wrong length")
    _require(repair_hash(record.hash, values).encode() == fields[b"repair_hash"], "repair_hash does not match")
    _require(dtype in (b"int8", record.meta["dtype"].encode()), "repair_dtype is neither int8 nor meta.dtype")
    _require(not record.still, "a still record has repairs")
    in_int8, width = dtype == b"int8", record.meta["width"]
    row_bytes = int8_row(width).itemsize if in_int8 else record.rows[0].nbytes
    _require(len(data) == count * row_bytes, "repairs has the wrong length")
    index = np.frombuffer(packed_index, INDEX_DTYPE).astype(np.int64)
    _require(
        (index < record.total).all() and (np.diff(index) > 0).all() and not np.isin(index, record.index).any(),
        "repair_index is not ascending among the dropped tokens",
    )
    with np.errstate(invalid="ignore", over="ignore"):
        if in_int8:  # the largest value of each block stands for it
            numbers = (np.frombuffer(data, int8_row(width))["scales"] * 127).astype(record.rows.dtype)
        else:
            numbers = np.frombuffer(data, record.rows.dtype)
        _require(np.isfinite(numbers).all(), "its repairs are not all finite")
    return Repairs(index, in_int8, np.frombuffer(data, np.uint8).reshape(count, row_bytes))


def decode(entry: str, fields: Mapping[bytes, bytes]) -> Record:
    """Raises `RecordError` unless the record is whole and its hashes are right."""
    version = fields.get(b"v", b"none")[:12].decode(errors="replace")
    _require(version == str(VERSION), f"its format version is {version!r}, and this reader knows {VERSION}")
    for name in (b"hash", b"tokens", b"embeds", b"meta"):
        _require(name in fields, f"it has no field {name.decode()}")
    for name, most in ((b"embeds", limits.RECORD_BYTES), (b"meta", limits.META_BYTES), (b"tokens", 12)):
        _require(len(fields[name]) <= most, f"its field {name.decode()} is over the limit of {most} bytes")
    _require(fields[b"tokens"].isdigit(), "tokens is not a decimal number")
    tokens = int(fields[b"tokens"])
    meta = decode_meta(fields[b"meta"], tokens)
    dtype = DTYPES[meta["dtype"]]
    _require(len(fields[b"embeds"]) == tokens * meta["width"] * dtype.itemsize, "embeds has the wrong length")
    rows = np.frombuffer(fields[b"embeds"], dtype).reshape(tokens, meta["width"])
    digest = record_hash(meta, rows)
    _require(digest.encode() == fields[b"hash"], "its hash does not match its content")
    with np.errstate(invalid="ignore"):
        _require(np.isfinite(rows).all(), "its rows are not all finite")
    record = Record(entry, digest, meta, rows)
    if any(name in fields for name in (*_REPAIR_FIELDS, b"repair_hash")):
        return replace(record, repairs=_decode_repairs(record, fields))
    return record


def decode_early_frame(entry: str, fields: Mapping[bytes, bytes]) -> Record:
    """An early frame is one whole step, sent ahead of its clip."""
    early_frame = decode(entry, fields)
    meta, unchanged = early_frame.meta, early_frame.meta.get("unchanged")
    _require(early_frame.grid[0] == 1 and early_frame.tokens and "changed" in meta, "it is not one whole step")
    _require(_ID.fullmatch(str(meta.get("entry"))) and _all([meta.get("after", 0)], 1, (int, float)), "it has no place")
    _require(isinstance(unchanged, list) and all(_all(step, 2, (int, float)) for step in unchanged), "it has no place")
    return early_frame
