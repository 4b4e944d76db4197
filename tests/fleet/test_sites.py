"""Titles and tags, watches for a tag, a camera's login through edits, and lists of cameras."""

import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig.fleet import Machine
from rig.product import cli, lines
from stillskip import limits
from stillskip.errors import ConfigError, NotFound
from stillskip.fleet.sites import CameraScope
from stillskip.fleet.sites.camera_list import read_camera_list
from stillskip.fleet.sites.importer import import_cameras
from stillskip.fleet.sites.tag_watches import TagWatches
from stillskip.fleet.store.encryption import masked
from stillskip.fleet.store.watch_history import earlier_rules

LIST = """Name,Title,URL,User name,Password,Tags,FPS,Paused,Bought
gate,大门,rtsp://192.0.2.10/1,admin,"p,w""1","Shop, outside",0.5,FALSE,2020
Side gate,,rtsp://me:in-the-url@192.0.2.11/1,,,shop;back,,TRUE,
,द्वार,whip,,,,,,
"""


@pytest.fixture
def machine(tmp_path, redis):
    return Machine(tmp_path, redis.url, fleet="f", fleet_key="k" * 20)


def imported(machine, text, tags=(), dry_run=False):
    return import_cameras(machine.fleet, read_camera_list(text.encode()), CameraScope(machine.fleet, tags), dry_run)


@pytest.mark.parametrize("name", ["Hoftür", "大门", "Калитка", "द्वार", "ประตูหน้า", "வாசல்"])
def test_a_name_may_be_in_any_script(machine, name):
    machine.start({}).fleet.edit(name, lambda editor: editor.put({"source": "whip", "zones": {name: [0, 0, 1, 1]}}))
    assert list(machine.camera(name).zone_cameras()) == [name]
    assert not limits.is_name("\u093e" + name)  # a vowel sign alone


def test_cameras_are_found_by_name_title_or_tag_and_a_mistake_is_named(machine):
    cameras = {"gate": {"title": " Front  Gate", "tags": ["Shop"]}, "yard": {"tags": "shop, Back"}, "roof": {}}
    machine.start({"cameras": {name: {"source": "whip"} | each for name, each in cameras.items()}})
    everybody, back = CameraScope(machine.fleet), CameraScope(machine.fleet, ["BACK"])

    def chosen(scope, *names, tag=None, partly=False):
        return scope.chosen(names, tag, lambda name: name == "gone", partly)

    assert (chosen(everybody), chosen(everybody, tag="SHOP"), chosen(back, tag="shop")) == (
        None,
        ["gate", "yard"],
        ["yard"],
    )
    assert chosen(everybody, "front gate", "YARD", "gone") == ["gate", "yard", "gone"]
    assert chosen(everybody, "ro", partly=True) == ["gate", "roof"]
    for scope, names, tag, words in (
        (everybody, ["gaet"], None, r"no camera gaet; did you mean gate\?"),
        (everybody, [], "shpo", r"no camera with the tag shpo; did you mean Shop\?"),
        (everybody, ["roof"], "shop", "none of those cameras has the tag"),
        (back, ["gate"], None, "no camera gate$"),
        (back, ["gone"], None, "no camera gone$"),
    ):
        with pytest.raises(NotFound, match=words):
            chosen(scope, *names, tag=tag)


def test_a_watch_for_a_tag_follows_the_tag_and_stands_beside_a_cameras_own(machine):
    own = {"source": "whip", "tags": ["shop"], "watch": [{"preset": "car"}]}
    machine.start(
        {"watch": [{"preset": "fire", "tags": ["Shop"]}], "cameras": {"gate": own, "yard": {"source": "whip"}}}
    )
    watches = TagWatches(machine.fleet)
    identity = watches.put(
        None, watches.changed(None, {"preset": "person", "tags": "shop", "webhook": "http://h/secret-1"})
    )

    def names():
        return [sorted(each.name for each in machine.camera(name).watch) for name in ("gate", "yard")]

    assert names() == [["car", "fire", "person"], []]
    machine.patch("yard", tags=["SHOP"])
    machine.fleet.arm("yard", identity, False)
    watches.put(
        identity, watches.changed(identity, {"threshold": 0.5, "webhook": masked(watches.get(identity))["webhook"]})
    )
    both = [next(each for each in machine.camera(name).watch if each.name == "person") for name in ("gate", "yard")]
    assert [(each.armed, each.threshold, each.webhook.get_secret_value()) for each in both] == [
        (armed, 0.5, "http://h/secret-1") for armed in (True, False)
    ]
    assert [rules for _, rules in earlier_rules(machine.fleet.documents["gate"])[identity]] == [
        None,
        {"preset": "person"},
    ]
    watches.remove(identity)
    assert names() == [["car", "fire"], ["fire"]]


@pytest.mark.parametrize("in_file", [True, False])
@pytest.mark.parametrize(
    "login",
    [
        {"source": "rtsp://me:p%40ss@cam/a?key=k3y"},
        {"source": "rtsp://cam/a?key=k3y", "username": "me", "password": "p@ss"},
    ],
)
def test_a_login_is_kept_on_the_same_server_and_is_never_sent_to_another(machine, login, in_file):
    machine.start({"cameras": {"gate": login}} if in_file else {})
    if not in_file:
        machine.fleet.edit("gate", lambda editor: editor.put(login))
    shown = machine.camera().shown_source
    machine.patch("gate", source=f" {shown.replace('/a', '/b')} ")
    assert machine.camera().url().reveal() == "rtsp://me:p%40ss@cam/b?key=k3y"
    machine.patch("gate", source="rtsp://CAM/c")
    assert machine.camera().url().reveal() == "rtsp://me:p%40ss@cam/c"
    for elsewhere in ("rtsp://***@other/a", "rtsp://other/a?***", "rtsp://***@cam:8554/a"):
        with pytest.raises(ConfigError, match=r"needed again|hidden part"):
            machine.patch("gate", source=elsewhere)
    machine.patch("gate", source="rtsp://***@other/a", username="you", password="new")
    assert machine.camera().url().reveal() == "rtsp://you:new@other/a"
    machine.patch("gate", source="rtsp://third/a")
    assert machine.camera().url().reveal() == "rtsp://third/a"


@pytest.mark.parametrize(
    ("address", "shown"),
    [
        ("ntfys://me:secret@ntfy.example.com/topic", "ntfys://example.com/***"),
        ("https://secret.m.hooks.example/secret-1", "https://hooks.example/***"),
        ("json://192.0.2.5:8080/secret", "json://192.0.2.5:8080/***"),
        ("ntfy://secret", "ntfy://***"),
        ("tgram://123:secret.key/chat", "tgram://***"),
        ("mailtos://me:se.cret/more@example.com", "mailtos://***"),
    ],
)
def test_a_saved_address_shows_its_server_and_no_key(address, shown):
    assert masked(address, "notify")[:-4] == shown


def test_a_list_is_previewed_imported_and_imported_again(machine, redis):
    machine.start({})
    preview = imported(machine, LIST, dry_run=True)
    assert [(row.line, row.name, row.title, row.tags, row.outcome) for row in preview.rows] == [
        (2, "gate", "大门", ("Shop", "outside"), "add"),
        (3, "side-gate", "Side gate", ("shop", "back"), "add"),
        (4, "द्वार", "द्वार", (), "add"),
    ]
    assert (preview.stored, preview.ignored_columns, machine.fleet.names) == (False, ["bought"], set())
    assert imported(machine, LIST).stored
    gate = machine.camera()
    assert (gate.url().user, gate.url().password, gate.fps, machine.camera("side-gate").paused) == (
        "admin",
        'p,w"1',
        0.5,
        True,
    )
    assert "in-the-url" not in str(preview) + str(redis.client.hgetall("stillskip:{fleet:f}:documents"))
    again = imported(machine, LIST.replace("192.0.2.10/1", "192.0.2.10/2").replace('admin,"p,w""1"', ","))
    assert ([row.outcome for row in again.rows], machine.camera().url().password) == (
        ["change", "same", "same"],
        'p,w"1',
    )


def test_each_wrong_row_has_its_error_and_nothing_is_stored(machine):
    machine.start({"cameras": {"theirs": {"source": "whip", "tags": ["other"]}}})
    rows = [
        ("good,whip,mine,,", None),
        ("good,whip,mine,,", "line 2 has the same name"),
        ("a,192.0.2.10/stream,mine,,", "source: must begin with its protocol"),
        ("b,/etc/passwd,mine,,", "source: must be a network URL"),
        ("c,,mine,,", "source: is required"),
        ("d,whip,mine,my-secret,", "fps: must be in (0, 120]"),
        ("k,whip,mine,1.000,", "fps has 1.000, which can be read in two ways"),
        ("e,whip,mine,,1.23457E+11", "password was changed by the spreadsheet"),
        ("f,whip,mine,,my,secret", "too many columns"),
        (",whip,mine,,", "needs a name or a title"),
        ("g,whip,other,,", "tags: must include one of yours"),
        ("theirs,whip,mine,,", "that name cannot be used"),
    ]
    result = imported(machine, "\n".join(["name,source,tags,fps,password", *(row for row, _ in rows)]), tags=["mine"])
    for (_, words), row in zip(rows, result.rows, strict=True):
        assert words in row.error if words else row.error is None
    assert (result.stored, machine.fleet.names, "secret" in str(result)) == (False, {"theirs"}, False)


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("name,source\nHoftür,whip".encode("cp1252"), "save it as CSV UTF-8"),
        (b"PK\x03\x04", "a workbook"),
        (b"gate,whip", "names the columns, with source"),
        (b"name,source\n", "no row"),
        (b"name,source,pasword\ngate,whip,x", r"did you mean password\?"),
        (b"name,source,url\ngate,whip,whip", "two columns for source"),
        (b'name,source,title\ngate,whip,"never closed\nyard,whip,Yard\n', "quote"),
        (b"name,source\n" + b"a,whip\n" * (limits.CAMERAS + 1), "over the limit of 20000"),
    ],
    ids=range(8),
)
def test_a_file_that_is_no_list_is_refused_with_its_cause(data, words):
    with pytest.raises(ConfigError, match=words):
        read_camera_list(data)


TEXT = st.text(st.sampled_from("ab ,;\t\"'|é大"), min_size=1, max_size=8).map(str.strip).filter(bool)


@given(
    st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
    st.sampled_from([[], [["Our cameras"], []], [["sep=;"]]]),
)
def test_a_list_reads_the_same_however_it_is_saved(cells, delimiter, encoding, ending, quoting, above):
    rows = [[f"c{n}", "whip", title, password, "0,5"] for n, (title, password) in enumerate(cells)]
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator=ending, quoting=quoting)
    writer.writerows([*above, ["Name", " Source ", "TITLE", "password", "fps"], *rows, [""] * 5])
    assert [(each.name, each.settings) for each in read_camera_list(text.getvalue().encode(encoding)).cameras] == [
        (name, {"source": "whip", "title": title, "password": password, "fps": "0.5"})
        for name, _, title, password, _ in rows
    ]


def test_the_command_imports_a_long_list_in_another_encoding(machine, redis, tmp_path):
    rows = (f"c{n};Hoftür {n};rtsp://me:secret@192.0.2.1/{n};site-{n % 10}" for n in range(1000))
    (path := tmp_path / "list.csv").write_text("\n".join(["name;title;source;tags", *rows]), "cp1252")
    command = ["import", path, "--fleet", "f", "--redis", redis.url, "--json", "--encoding", "windows-1252"]
    assert "set fleet_key" in cli(*command).stderr
    assert len(lines(cli(*command, env={"STILLSKIP_FLEET_KEY": "k" * 20}))) == 1000
    assert (len(machine.start({}).fleet.labels.tagged(["site-3"])), machine.camera("c7").title) == (100, "Hoftür 7")
