import re
import time
from collections import Counter
from datetime import datetime
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig.basics import ROOT
from rig.made import camera
from stillskip import limits
from stillskip.config import Camera, Settings, Watch, load
from stillskip.config.load import name_sources, shard_of
from stillskip.errors import ConfigError
from stillskip.redact import Url, scrub
from stillskip.units import parse_duration, parse_range, to_ns

FILE = """ratio = 0.5
fps = 1
max_age = "2h"
[cameras.gate]
source = "rtsp://h/a"
fps = 3
[cameras.yard]
source = "whip"
"""


@pytest.fixture
def config(tmp_path, monkeypatch):
    def read(text=FILE, flags=None, environment=None, encoding="utf-8"):
        for name, value in (environment or {}).items():
            monkeypatch.setenv(name, value)
        (tmp_path / "c.toml").write_bytes(text.encode(encoding))
        return load(tmp_path / "c.toml", flags)

    return read


def test_flags_beat_variables_which_beat_the_file(config):
    cameras = config().cameras()
    assert [(each.fps, each.ratio, each.max_age, each.steps) for each in cameras.values()] == [
        (3, 0.5, 7200, 8),
        (1, 0.5, 7200, 8),
    ]
    variables = {"STILLSKIP_RATIO": "0.6", "STILLSKIP_FPS": "5", "STILLSKIP_REUSE": "false"}
    gate = config(flags={"ratio": "0.7", "steps": None}, environment=variables).cameras()["gate"]
    assert (gate.ratio, gate.fps, gate.reuse) == (0.7, 5, False)


def test_a_variable_that_is_no_list_is_named(config):
    with pytest.raises(ConfigError, match="STILLSKIP_PRIVACY must be a JSON list"):
        config(environment={"STILLSKIP_PRIVACY": "0, 0, 1, 1"})


def test_privacy_regions_add_up_and_never_replace_each_other(config):
    text = "privacy = [[0, 0, 0.1, 0.1]]\n" + FILE + "privacy = [[0.5, 0.5, 1, 1]]\n"
    yard = config(text, environment={"STILLSKIP_PRIVACY": "[[0.2, 0.2, 0.3, 0.3]]"}).cameras()["yard"]
    assert sorted(region[0] for region in yard.privacy) == [0, 0.2, 0.5]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(config, encoding):
    assert config(FILE.replace("\n", "\r\n"), encoding=encoding).cameras() == config().cameras()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ratio = 1", "ratio must be in [0, 1), got 1"),
        ("fps = nan", "fps must be in (0, 120]"),
        ("steps = 2.5", "steps must be in [1, 256]"),
        ("steps = true", "steps: must be a number"),
        ("mode = 'fast'", "'ratio' or 'adaptive'"),
        ("ration = 0.5", "unknown setting ration; did you mean ratio?"),
        ("max_age = 'soon'", "max_age: 'soon' is not a duration"),
        ("max_bytes = '1,5GB'", "max_bytes: '1,5GB' is not a size"),
        ("shard = '2/2'", "shard must be I/N"),
        ("ratio = ", "not valid TOML"),
        ("[[cameras]]\nsource = 'a'", "[cameras.gate]"),
        ("[cameras.a]\nfps = 1", "cameras.a.source is required"),
        ("[cameras.a]\nsource = 'x'\nmodel = 'y'", "unknown setting cameras.a.model"),
        ("[cameras.a]\nsource = 'x'\nprivacy = [[10, 10, 200, 200]]", "shares of the picture"),
        ("[cameras.a]\nsource = 'gopher://h/x'", "source must be a file, whip, or a URL"),
        ("[cameras.a]\nsource = 'x'\nwatch = [{question = ' '}]", "cameras.a.watch.0.question must be"),
        ("[cameras.'a}b']\nsource = 'x'", "camera name"),
        (f"[cameras.{'n' * 129}]\nsource = 'x'", "1 to 128"),
    ],
)
def test_a_bad_setting_is_refused_with_its_name_and_rule(config, text, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        config(text).cameras()


@pytest.mark.parametrize(
    "text",
    [
        "[cameras.a]\nsource = 'x'\npassword = 90210777",
        "[cameras.a]\nsource = 'rtsp://admin:90210777/stream'",
        "[cameras.a]\nsource = 'rtps://admin:90210777@h/stream'",
        "[cameras.a]\nsource = 'x'\npasword = '90210777'",
        "http_token = 90210777",
    ],
)
def test_an_error_never_quotes_a_secret(config, text):
    with pytest.raises(ConfigError) as error:
        config(text).cameras()
    assert "90210777" not in str(error.value)


@given(st.text(st.characters(min_codepoint=32, max_codepoint=0x2FF), min_size=1), st.booleans())
def test_a_password_may_hold_any_character(tail, quoted):
    password = "Zq9!" + (tail if quoted else tail.replace("%", ""))
    url = Url.parse(f"rtsp://admin:{quote(password, safe='') if quoted else password}@10.0.0.9:554/live?x=1")
    assert (url.user, url.password, url.host, url.rest) == ("admin", password, "10.0.0.9:554", "/live?x=1")
    assert Url.parse(url.reveal()) == url
    assert repr(url) == "rtsp://***@10.0.0.9:554/live?***"


def test_a_password_that_is_a_common_word_is_not_given_away_by_its_mask():
    Url.parse("rtsp://me:camera@nvr/")
    assert scrub("the camera refused rtsp://me:camera@nvr/?pwd=camera") == "the camera refused rtsp://***@nvr/?pwd=***"


@pytest.mark.parametrize(("password", "cure"), [("a&b", "%26"), ("a+b", "%2B"), ("100%", "%25"), ("a%26b", None)])
def test_a_password_that_a_camera_may_misread_gets_advice(password, cure):
    doubt = Url.parse(f"http://cam.example/cgi?pwd={password}&channel=1").doubt
    assert (doubt and doubt[-3:]) == cure


def test_secrets_in_paths_are_hidden_too():
    shown = [
        camera(source).shown_source
        for source in ("rtsp://h/user=a_password=b.sdp", "rtmp://h/live/key", "rtsp:/a:b@h/x")
    ]
    assert shown == ["rtsp://h/***", "rtmp://h/live/***", "***@h/x"]
    assert Url.parse("rtsp://10.0.0.9:554/a@b").rest == "/a@b"


def test_a_password_comes_from_a_variable_or_a_credential(tmp_path, monkeypatch):
    (tmp_path / "gate").write_bytes(b"p/w #1\r\n")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    monkeypatch.setenv("GATE", "p/w #1")
    for way in ({"password_file": "gate"}, {"password_env": "GATE"}):
        assert camera("rtsp://me@h/x", **way).url().reveal() == "rtsp://me:p%2Fw%20%231@h/x"
    monkeypatch.delenv("CREDENTIALS_DIRECTORY")
    with pytest.raises(ConfigError, match=r"cannot read secret_gate.*systemd-run"):
        camera("rtsp://me@h/x", password_file="secret_gate").url()


def test_sources_get_names():
    sources = ["gate=rtsp://h/a?b=c", "x/My room.mp4", "y/My room.mp4", "rtsp://u:secret@10.0.0.9/main?k=v"]
    assert list(name_sources(sources)) == ["gate", "My-room", "My-room-2", "10.0.0.9-main"]
    with pytest.raises(ConfigError, match="twice"):
        name_sources(["a=x", "a=y"])


def test_shards_are_even_and_few_cameras_move():
    names = [f"camera-{n}" for n in range(3000)]
    before, after = ([shard_of(name, count) for name in names] for count in (9, 10))
    assert all(250 < size < 350 for size in Counter(after).values())
    assert {new for old, new in zip(before, after, strict=True) if old != new} == {9}


@given(st.integers(0, 99), st.integers(0, 99))
def test_durations_and_sizes(a, b):
    assert parse_duration(f"{a}h{b}m") == parse_duration(f"{a} hours {b} min") == a * 3600 + b * 60
    sizes = [Settings(cache_bytes=text).cache_bytes for text in (f"{a}MB", f"{b} GiB", f"{b}Mi")]
    assert sizes == [a * 10**6, b * 2**30, b * 2**20]


@pytest.mark.parametrize(
    ("since", "until", "expected"),
    [
        ("2am", "3 AM", ("03-10 02:00", "03-10 03:00")),
        ("23:30", "0:15", ("03-09 23:30", "03-10 00:15")),
        ("yesterday 22:00", "midnight", ("03-09 22:00", "03-10 00:00")),
        ("2026-03-01 14:30", "3pm", ("03-01 14:30", "03-01 15:00")),
        ("yesterday", "2 hours ago", ("03-09 00:00", "03-10 07:00")),
        ("2026-03-10T01:00Z", "2026-03-10T03:00", ("03-10 02:00", "03-10 03:00")),
    ],
)
def test_times_as_people_type_them(monkeypatch, request, since, until, expected):
    request.addfinalizer(lambda: (monkeypatch.undo(), time.tzset()))
    monkeypatch.setenv("TZ", "Europe/Berlin")
    time.tzset()
    found = parse_range(None, since, until, to_ns(datetime(2026, 3, 10, 9)))
    assert found == tuple(to_ns(datetime.fromisoformat(f"2026-{each}")) for each in expected)


@pytest.mark.parametrize("since", ["01/02/2026", "2", "25:00", "whenever"])
def test_a_doubtful_time_is_refused(since):
    with pytest.raises(ConfigError, match=re.escape(since)):
        parse_range(None, since, None)


def test_the_configuration_page_matches_the_code():
    page = (ROOT / "docs/configuration.md").read_text()
    documented = dict(re.findall(r"^\| `([a-z_]+)` \| (.*?) \|", page, re.MULTILINE))
    models = (Settings, Camera, Watch)
    assert set(documented) == {field.alias or key for model in models for key, field in model.model_fields.items()}
    required = {Settings: {}, Camera: {"name": "a", "source": "b"}, Watch: {"question": "c"}}
    for model in models:
        for key in model.model_fields.keys() - required[model].keys():
            default, written = getattr(model(**required[model]), key), model.model_fields[key].alias or key
            if documented[written].startswith("`"):
                given = {written: documented[written].strip("`")}
                assert getattr(model(**required[model], **given), key) == default, key
            else:
                assert default in (None, (), {}, ""), key
    for limit in (limits.NAME_LENGTH, limits.CAMERAS, limits.CAMERAS_PER_DAEMON, limits.CLIP_TOKENS, limits.REGIONS):
        assert f"| {limit:,}" in page


def test_every_example_configuration_loads(config):
    pages = [*ROOT.glob("docs/*.md"), ROOT / "README.md"]
    examples = [block for page in pages for block in re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL)]
    examples = [text for text in examples if "[[clip]]" not in text]  # that one is for `eval`
    assert len(examples) >= 3
    for text in [*examples, (ROOT / "systemd/stillskip.toml").read_text()]:
        assert config(text).cameras()
