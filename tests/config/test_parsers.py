"""Whatever our own parsers are given, they answer or name the cause. `make fuzz` runs these for longer."""

import contextlib
import io
import json
import re
import tempfile
from pathlib import Path
from urllib.parse import quote

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from rig.made import make_record
from stillskip import Reader
from stillskip.config import Camera
from stillskip.config.checks import warnings
from stillskip.config.fields import validate
from stillskip.coord.connection import Connection
from stillskip.errors import ConfigError
from stillskip.pipeline.ingest.sources.mjpeg import Splitter
from stillskip.pipeline.publish.cursor import Cursor
from stillskip.pipeline.publish.message import SpoolMessage
from stillskip.records.codec import encode
from stillskip.records.coverage.camera import coverage
from stillskip.records.coverage.outline import Extent, Outline
from stillskip.records.problems import verified
from stillskip.records.stores.export import write_export
from stillskip.records.stores.redis import parse_note
from stillskip.redact import Url
from stillskip.units import format_time, parse_duration, parse_range

LEAVES = st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats() | st.text(max_size=5)
VALUES = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner))
RECORD = make_record(resumed=[1])


def pieces(*words):
    return st.lists(st.sampled_from(words) | st.text(max_size=2), max_size=8).map("".join)


@st.composite
def damaged(draw, data):
    """A stretch of it is cut out, doubled or replaced."""
    start = draw(st.integers(0, len(data)))
    end = draw(st.integers(start, min(len(data), start + draw(st.sampled_from([1, 20, len(data)])))))
    return data[:start] + draw(st.sampled_from([b"", data[start:end] * 2]) | st.binary(max_size=4)) + data[end:]


URL_TAILS = pieces(
    "me", ":", "@", "/", "?", "#", "&", "%", "%41", "[", "]", "::1", "nvr", "554", "password=", ",", "db="
)


@given(st.sampled_from(["rtsp", "http", "srt", "whep", "rtmp", "", "x"]), URL_TAILS)
def test_a_source_is_taken_or_refused(scheme, tail):
    with contextlib.suppress(ConfigError):
        camera = validate(Camera, {"name": "cam", "source": f"{scheme}://{tail}"})
        assert isinstance(camera.shown_source, str) and isinstance(warnings(camera), list)
        if camera.live:
            assert camera.url().reveal().startswith(f"{scheme}://")


@given(st.sampled_from(["redis", "rediss", "unix", "redis+cluster", "redis+sentinel"]), URL_TAILS)
def test_a_redis_url_is_taken_or_refused(scheme, tail):
    with contextlib.suppress(ConfigError):
        assert Connection(f"{scheme}://{tail}").address.startswith(scheme)


@given(
    st.text("@:/#?&=+% !$;é", max_size=4),
    st.sampled_from(["nvr:554", "10.0.0.1", "cam.example:80", "[::1]:554"]),
    st.sampled_from(["me:{}@HOST/a", "HOST/user=me_password={}_channel=1", "HOST/cgi?user=me&pwd={}"]),
    st.booleans(),
)
def test_a_password_is_never_shown_wherever_it_stands(symbols, host, form, quoted):
    password = f"Hunt{symbols}Er22"
    url = Url.parse("rtsp://" + form.replace("HOST", host).format(quote(password, safe="") if quoted else password))
    assert url.host == host
    assert "Hunt" not in repr(url) and "Er22" not in repr(url)


TIMES = pieces(
    "2026", "-", "03", "31", "T", " ", ":", "24", "0001", "9999", "Z", "+", "am", "yesterday", "ago", "d", "1e9"
)


@given(st.none() | TIMES, st.none() | TIMES, st.none() | TIMES)
def test_a_range_of_time_is_taken_or_refused(last, since, until):
    with contextlib.suppress(ConfigError):
        assert all(format_time(end) for end in parse_range(last, since, until) if end is not None)


@pytest.mark.parametrize("text", ["1;0001-1", "1Z0001-1", "0001-01-01", "31 December 9999 23:59 -1200"])
def test_a_time_at_the_calendars_end_is_refused(text):
    with pytest.raises(ConfigError, match="is not a time"):
        parse_range(None, None, text)


@given(pieces("1", "9" * 400, ".", "5", "h", "m", "s", " ", "days", "-", "\u0663"))
def test_a_duration_is_taken_or_refused(text):
    with contextlib.suppress(ConfigError):
        assert 0 <= parse_duration(text) * 1e9 < float("inf")


@given(st.data())
def test_a_damaged_record_is_reported_or_has_its_rows(data):
    fields, problems = encode(RECORD), []
    name = data.draw(st.sampled_from(sorted(fields)))
    if record := verified("cam", "1-0", fields | {name: data.draw(damaged(bytes(fields[name])))}, problems.append):
        assert np.array_equal(record.rows, RECORD.rows) and record.hash == RECORD.hash
    assert bool(record) != bool(problems)


@given(st.sampled_from(sorted(RECORD.meta)), VALUES)
def test_a_record_that_passes_has_a_place_in_the_account(key, value):
    fields = encode(RECORD) | {b"meta": msgpack.packb(RECORD.meta | {key: value})}
    if record := verified("cam", "1-0", fields, lambda problem: None):
        periods = coverage([Outline.of("1-0", record.meta)], [], Extent(0))
        assert all(period.since_ns < period.until_ns for period in periods)


@given(
    st.sampled_from([b"gap", b"online", b"offline", b"\xff"]),
    VALUES | st.dictionaries(st.sampled_from(["time_ns", "since_ns", "until_ns", "cause", "reason"]), VALUES),
)
def test_an_event_that_passes_has_a_place_in_the_account(kind, data):
    if note := parse_note(("5-0", {b"type": kind, b"data": json.dumps(data).encode()})):
        assert all(period.since_ns < period.until_ns for period in coverage([], [note], Extent(10**9)))


MESSAGE = SpoolMessage("run", 3, 10**18, 1, 2, encode(RECORD))


@given(damaged(MESSAGE.dump()))
def test_a_spool_file_is_whole_or_refused(data):
    with contextlib.suppress(ValueError):
        assert SpoolMessage.parse(data) == MESSAGE


@given(damaged(Cursor("run", 2, False, 1, 1, 5).dump().encode()))
def test_a_damaged_cursor_still_gives_an_answer(data):
    gap = Cursor.parse(data).gap_before(MESSAGE)
    assert gap is None or gap.until_ns == MESSAGE.time_ns


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    records = [make_record(seq) for seq in range(3)]
    records = [type(each)(f"{each.time_ns[0] // 10**6}-0", each.hash, each.meta, each.rows) for each in records]
    events = [{"type": "online", "time_ns": records[0].time_ns[0]}, {"type": "offline", "time_ns": 2 * 10**18}]
    write_export(records, folder := tmp_path_factory.mktemp("export"), events)
    return {path.name: path.read_bytes() for path in sorted(folder.iterdir())}


def opened(files):
    problems = []
    with tempfile.TemporaryDirectory() as folder:
        for name, data in files.items():
            Path(folder, name).write_bytes(data)
        reader = Reader(folder, problems.append)
        records = [(record.id, record.meta, record.rows.tobytes()) for record in reader.range("cam")]
        return (records, reader.events("cam"), reader.coverage("cam")), problems


@given(st.data())
def test_a_damaged_export_reads_the_same_or_is_reported(export, data):
    name = data.draw(st.sampled_from(list(export)))
    read, problems = opened(export | {name: data.draw(damaged(export[name]))})
    assert problems or read == opened(export)[0]


@pytest.mark.parametrize("name", ["index.jsonl", "events.jsonl"])
@pytest.mark.parametrize(("kept", "words"), [([0], "of . lines"), ([0, 0, 1, 2], "listed twice")])
def test_a_shortened_or_doubled_export_is_reported(export, name, kept, words):
    lines = export[name].splitlines(True)
    (records, events, _), problems = opened(export | {name: b"".join(lines[at] for at in kept if at < len(lines))})
    assert any(re.search(words, str(problem)) for problem in problems)
    assert (len(records), len(events)) <= (3, 2)


def jpeg(seed):
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (8, 8, 3), np.uint8)).save(out := io.BytesIO(), "JPEG")
    return out.getvalue()


@given(st.lists(st.binary(max_size=9).filter(lambda junk: b"\xff" not in junk), max_size=4), st.integers(1, 900))
def test_jpegs_are_found_between_anything_and_in_chunks_of_any_size(junks, size):
    pictures, splitter = [jpeg(seed) for seed in range(len(junks))], Splitter()
    stream = b"".join(junk + picture for junk, picture in zip(junks, pictures, strict=True))
    assert [each for at in range(0, len(stream), size) for each in splitter.feed(stream[at : at + size])] == pictures
