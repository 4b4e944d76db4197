import struct

import msgpack
import numpy as np
import pytest
import torch
from blake3 import blake3
from hypothesis import given
from hypothesis import strategies as st
from rig.made import make_record, repaired
from stillskip import RecordError
from stillskip.records.codec import decode, encode
from stillskip.records.hashing import record_hash, repair_hash
from stillskip.records.ids import next_id, parse_id

RECORD = make_record()
REPAIRED = repaired(RECORD)
REPAIR_FIELDS = (b"repair_dtype", b"repair_index", b"repairs")


def test_the_hash_is_what_the_docs_say():
    meta = RECORD.meta
    parts = [b"1", b"org/model", b"r1", b"none", b"bfloat16", struct.pack("<2q", 12, 8), struct.pack("<3q", 4, 2, 3)]
    parts += [struct.pack("<12q", *meta["index"]), struct.pack("<4d", 0, 0.5, 1, 1.5), struct.pack("<d", 0.5), b""]
    joined = b"".join(struct.pack("<Q", len(part)) + part for part in [*parts, RECORD.rows.tobytes()])
    assert RECORD.hash == blake3(joined).hexdigest()


@pytest.mark.parametrize(
    "change",
    [
        *({key: "other"} for key in ("model", "revision", "preprocess", "dtype", "same_hash")),
        {"model": "org/modelr", "revision": "1"},
        {"grid": [4, 3, 2]},
        {"index": list(range(12))},
        {"frame_times": [[0.0], [0.5], [1.0], [1.6]]},
        {"second_per_grid_t": 1.0},
    ],
)
def test_every_hashed_part_changes_the_hash(change):
    assert record_hash(RECORD.meta | change, RECORD.rows) != RECORD.hash


def test_the_hash_follows_the_rows_and_not_their_layout_or_the_clock():
    strided = RECORD.to_torch().T.contiguous().T
    assert (strided.is_contiguous(), strided.dtype) == (False, torch.bfloat16)
    assert (
        record_hash(RECORD.meta | {"camera": "x", "seq": 9, "epoch": 9, "time_ns": [], "pts": []}, strided)
        == RECORD.hash
    )
    assert RECORD.hash not in (record_hash(RECORD.meta, strided.reshape(8, 12)), record_hash(RECORD.meta, -strided))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_refill_takes_the_last_kept_row_of_each_cell(dtype):
    rows = np.arange(4, dtype=dtype)[:, None]
    record = decode("1-0", encode(make_record(grid=(4, 1, 2), rows=rows, counts=[2, 1, 0, 1], index=[0, 1, 3, 6])))
    assert record.refill()[..., 0].tolist() == [[[0, 1]], [[0, 2]], [[0, 2]], [[3, 2]]]
    assert record.positions.tolist() == [[0, 0, 0], [0, 0, 1], [1, 0, 1], [3, 0, 0]]
    assert record.to_torch().tolist() == rows.tolist()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({b"v": b"2"}, "format version is '2'"),
        ({b"embeds": b"\0" * 192}, "hash"),
        ({b"embeds": b""}, "length"),
        ({b"tokens": b"9" * 12}, "one integer per token"),
        ({b"meta": b"\xdd\xff\xff\xff\xff"}, "msgpack"),
        ({b"meta": msgpack.packb(msgpack.ExtType(1, b""))}, "msgpack"),
        ({b"meta": b"\0" * 9 * 2**20}, "limit"),
        ({b"meta": msgpack.packb(RECORD.meta | {"grid": [2**20] * 3, "total": 2**60})}, "limit"),
        ({b"meta": msgpack.packb(RECORD.meta | {"pts": [0, 1, 2, 3]})}, "pts"),
        (encode(make_record(rows=np.full((12, 8), np.nan, np.float32))), "finite"),
    ],
)
def test_damage_is_named(change, message):
    with pytest.raises(RecordError, match=message):
        decode("1-0", encode(RECORD) | change)


def stored(record):
    return {name: bytes(value) for name, value in encode(record).items()}


def test_repairs_are_what_the_docs_say():
    fields, true_rows = stored(REPAIRED), np.random.default_rng(0).standard_normal((24, 8), np.float32)
    assert fields | stored(RECORD) | {b"meta": fields[b"meta"]} == fields
    parts = [fields[b"hash"], *(fields[name] for name in REPAIR_FIELDS)]
    joined = b"".join(struct.pack("<Q", len(part)) + part for part in parts)
    assert (fields[b"repair_dtype"], fields[b"repair_hash"].decode()) == (b"int8", blake3(joined).hexdigest())
    index = list(struct.unpack("<12I", fields[b"repair_index"]))
    rows = np.array([np.array(values) * scale for scale, *values in struct.iter_unpack("<f8b", fields[b"repairs"])])
    assert np.abs(rows - true_rows[index]).max() < 0.012
    record = decode("1-0", fields)
    assert (record.refill().reshape(24, 8)[index] == rows.astype(np.float32).astype(record.rows.dtype)).all()
    assert (record.refill().reshape(24, 8)[record.index] == record.rows).all()
    assert (record.refill(pruned=True) == RECORD.refill()).all()


def with_repair_hash(change):
    fields = stored(REPAIRED) | change
    return change | {b"repair_hash": repair_hash(RECORD.hash, map(fields.get, REPAIR_FIELDS)).encode()}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({b"repairs": b"\0" * 144}, "repair_hash does not match"),
        (stored(make_record(1)), "repair_hash does not match"),
        ({b"repair_hash": None}, "no field repair_hash"),
        ({b"repairs": None}, "no field repairs"),
        ({b"repair_index": b"\0" * 52}, "repair_index has the wrong length"),
        (with_repair_hash({b"repairs": b"\0" * 143}), "repairs has the wrong length"),
        (with_repair_hash({b"repair_dtype": b"float16"}), "repair_dtype"),
        (with_repair_hash({b"repair_index": struct.pack("<12I", *range(12))}), "among the dropped tokens"),
        (with_repair_hash({b"repair_index": struct.pack("<12I", *range(24, 36))}), "among the dropped tokens"),
        (with_repair_hash({b"repairs": struct.pack("<f8b", 1e38, *range(8)) * 12}), "finite"),
    ],
)
def test_damaged_repairs_are_named(change, message):
    fields = {name: value for name, value in (stored(REPAIRED) | change).items() if value is not None}
    with pytest.raises(RecordError, match=message):
        decode("1-0", fields)


def test_repairs_count_towards_a_records_limit(monkeypatch):
    monkeypatch.setattr("stillskip.limits.RECORD_BYTES", RECORD.nbytes + 100)
    assert decode("1-0", stored(RECORD)).hash == RECORD.hash
    with pytest.raises(RecordError, match="with its repairs it is over the limit"):
        decode("1-0", stored(REPAIRED))


@given(st.sampled_from(REPAIR_FIELDS), st.integers(0, 143), st.binary(max_size=4))
def test_any_repairs_are_refused_or_usable(name, place, noise):
    fields = stored(REPAIRED)
    value = fields[name][:place] + noise + fields[name][place + len(noise) :]
    try:
        record = decode("1-0", fields | with_repair_hash({name: value}))
    except RecordError:
        return
    assert np.isfinite(record.refill()).all()


_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats()
    | st.text(max_size=3)
    | st.binary(max_size=3),
    lambda inner: st.lists(inner, max_size=4),
    max_leaves=6,
)


@given(st.sampled_from([*RECORD.meta, "same_as", "same_hash", "previous", "missed", "changed", "max_error"]), _values)
def test_any_meta_is_refused_or_usable(key, value):
    try:
        record = decode("1-0", encode(RECORD) | {b"meta": msgpack.packb(RECORD.meta | {key: value})})
    except RecordError:
        return
    assert record.refill().shape == (4, 2, 3, 8)


@given(st.lists(st.integers(0, 10**7), max_size=20))
def test_ids_rise_whatever_the_clock_does(times):
    top = "0-0"
    for time_ns in times:
        entry = next_id(time_ns, top)
        assert parse_id(entry) > parse_id(top)
        assert parse_id(entry)[0] == max(time_ns // 10**6, parse_id(top)[0])
        top = entry
