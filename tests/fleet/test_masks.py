"""A mask stays over its part of the scene, now and in the past. These play the daemon's own code in one process."""

import random
import time
from types import SimpleNamespace

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig.fleet import Machine
from rig.secret import MASK, ZONES, mask_at, scene, shows_secret
from stillskip.coord.connection import Connection
from stillskip.coord.keys import key
from stillskip.errors import ConfigError, NotFound
from stillskip.fleet.store import layers
from stillskip.fleet.store.config_store import ConfigStore
from stillskip.fleet.store.documents import GIVEN_AT
from stillskip.fleet.store.editor import Editor
from stillskip.fleet.store.masks import Masks
from stillskip.incidents.clips import clip_to_keep, remasked_clip
from stillskip.incidents.service import IncidentService
from stillskip.pipeline.ingest.picture import Orientation, Picture
from stillskip.pipeline.ingest.snapshots import SnapshotSelector
from stillskip.pipeline.ingest.zones import Cutter
from stillskip.pipeline.usage import UsageLog
from stillskip.records import geometry
from stillskip.records.jpegs import Jpeg
from stillskip.records.preview import encode, geometry_in
from stillskip.records.stores.redis import RedisStore
from stillskip.regions import region_slices, turned

SOURCE = "rtsp://h/a"
TURNS = (0, 90, 180, 270)


def gate(**settings):
    return {"cameras": {"gate": {"source": SOURCE} | settings}}


@pytest.fixture(params=[{}, {"fleet": "f"}], ids=["alone", "fleet"])
def machine(request, tmp_path, redis):
    return Machine(tmp_path / "one", redis.url, **request.param)


@given(st.tuples(*[st.integers(0, 7)] * 4), st.sampled_from(TURNS))
def test_a_region_turns_as_the_pixels_do(edges, degrees):
    left, top, wide, high = edges
    region = left / 16, top / 16, (left + wide + 1) / 16, (top + high + 1) / 16
    pixels = np.zeros((32, 48), bool)
    pixels[region_slices(region, 48, 32)] = True
    shown = Orientation().rotated(degrees).apply(pixels)
    expected = np.zeros_like(shown)
    expected[region_slices(turned(region, degrees), *shown.shape[::-1])] = True
    assert (shown == expected).all()
    assert turned(turned(region, degrees), -degrees) == region


class Play:
    """Random edits of one camera. After each it takes pictures, as its ingest process would, and stores them."""

    def __init__(self, machine, client, seed):
        self.machine, self.client, self.random = machine, client, random.Random(seed)
        self.table, self.size, self.turn = (
            {},
            (160, 128),
            self.random.choice([Orientation(), Orientation(True, False, True)]),
        )
        self.taken, self.log, self.time_ns = [], [], time.time_ns()
        machine.start(gate())

    @property
    def camera(self):
        return self.machine.camera() if "gate" in self.machine.fleet.names else None

    def shoot(self):
        if (camera := self.camera) is None:
            return
        frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(self.turn.undo(scene(self.size))), format="rgb24")
        shown = self.size[:: -1 if camera.rotate % 180 else 1]
        whole = Picture(frame.reformat(format="yuv420p"), self.turn.rotated(camera.rotate), shown, shown)
        parts = [(camera, whole)]
        for zone, own in camera.zone_cameras().items():
            stepper = SimpleNamespace(frame_size=lambda *size: size)
            parts.append((own, Cutter(camera.zones[zone], SimpleNamespace(camera=camera), stepper)(whole)))
        self.time_ns += 10**9
        for own, picture in parts:
            kept = []
            SnapshotSelector(UsageLog(), kept.append, True).step(
                self.time_ns, picture, SimpleNamespace(fresh=True), own
            )
            self.client.xadd(key(own.name, "pictures"), kept[0].fields(), id=f"{self.time_ns // 10**6}-0")
            self.taken.append((own.name, kept[0]))

    def _write(self, **settings):
        self.table |= settings
        if self.random.random() < 0.5:
            self.machine.reload(gate(**self.table))
        else:
            self.machine.start(gate(**self.table))

    def _edit(self, change):
        self.machine.fleet.edit("gate", change)

    def mask(self):
        region = mask_at(self.camera.rotate)
        if self.random.random() < 0.5:
            self._write(privacy=[*self.table.get("privacy", []), region])
        else:
            self._edit(lambda editor: editor.cover(region))

    def change(self):
        choice, camera = self.random.choice, self.camera
        rotate, zones = (
            choice(TURNS),
            {name: list(choice(ZONES)) for name in self.random.sample("abc", choice([0, 1, 2]))},
        )
        as_read = {"privacy": list(map(list, camera.privacy)), "rotate": rotate} if camera else {}
        revision = camera and self.machine.fleet.stored("gate").revision
        changes = {
            "put": lambda: self._edit(lambda editor: editor.put({"source": SOURCE, "rotate": rotate, "zones": zones})),
            "file turns": lambda: self._write(rotate=rotate),
            "file zones": lambda: self._write(zones=zones),
            "restart": self.machine.start,
            "size": lambda: setattr(self, "size", choice([(160, 128), (320, 180), (96, 200)])),
        }
        if camera:
            changes |= {
                "turn": lambda: self.machine.patch("gate", rotate=choice([rotate, None])),
                "zones": lambda: self.machine.patch("gate", zones=zones),
                "patch as read": lambda: self.machine.patch("gate", revision, **as_read),
                "put as read": lambda: self._edit(lambda editor: editor.put({"source": SOURCE} | as_read)),
                "remove": lambda: self._edit(Editor.remove),
            }
        self.log.append(name := choice(sorted(changes)))
        changes[name]()
        self.shoot()


def leaks_after_edits(machine, redis, seed):
    """After a mask amid edits: what shows the secret, what is withheld for nothing, and whether it ever showed."""
    play, store = Play(machine, redis.client, seed), RedisStore(redis.url)
    play.shoot()
    while len(play.log) < 6 or play.camera is None:
        play.change()
    span = play.taken[0][1].time_ns, play.time_ns
    kept = {name: clip_to_keep(store, name, *span, Masks(machine.fleet)) for name in {name for name, _ in play.taken}}
    bare = len(play.taken)
    play.mask()
    for _ in range(8):
        play.change()
    leaks = [("stored", name, play.log) for name, jpeg in play.taken[bare:] if shows_secret(jpeg.data)]
    machine.fleet.sync()
    config = machine.config()
    elsewhere = Machine(machine.path.parent / "without the file", redis.url, fleet=config.settings.fleet).config()
    for fleet in (machine.fleet, *(ConfigStore.followed(each, Connection(redis.url)) for each in (config, elsewhere))):
        incidents, masks = IncidentService(config.settings, store, fleet), Masks(fleet)
        for name, jpeg in play.taken:
            leaks += [("served", name, play.log)] * shows_secret(incidents.picture_at(name, jpeg.time_ns))
            withheld = masks.withhold(name, jpeg.time_ns, geometry_in(jpeg.data))
            leaks += [("its tokens", name, play.log)] * (shows_secret(jpeg.data) and not withheld)
    for name, clip in kept.items():
        clips = remasked_clip(clip, name, span[0], masks), incidents.clip_of(name, *span)
        leaks += [("clip", name, play.log)] * any(map(shows_secret, clips))
    needless = [name for name, jpeg in play.taken[bare:] if masks.withhold(name, jpeg.time_ns, geometry_in(jpeg.data))]
    return leaks, needless, any(shows_secret(jpeg.data) for _, jpeg in play.taken[:bare])


def played(tmp_path, redis, seeds):
    for seed in seeds:
        redis.client.flushall()
        yield leaks_after_edits(Machine(tmp_path / str(seed), redis.url, fleet=[None, "f"][seed % 2]), redis, seed)


@pytest.mark.parametrize("seeds", [range(10), pytest.param(range(10, 200), marks=pytest.mark.long)])
def test_no_sequence_of_edits_uncovers_the_secret(seeds, tmp_path, redis):
    for outcome in played(tmp_path, redis, seeds):
        assert outcome == ([], [], True)


@pytest.mark.parametrize("module", [layers, geometry])
def test_it_catches_a_mask_that_does_not_turn(module, tmp_path, redis, monkeypatch):
    monkeypatch.setattr(module, "turned", lambda region, degrees: region)
    assert any(leaks for leaks, _, _ in played(tmp_path, redis, range(12)))


def test_regions_turn_with_the_picture_and_are_removed_by_their_new_numbers(machine):
    zone, ignored, drawn = [0.5, 0.5, 1, 0.75], [0, 0.9, 0.25, 1], [0.7, 0, 0.8, 0.2]
    table = {"privacy": [list(MASK)], "zones": {"door": zone}, "ignore": [ignored]}
    machine.start(gate(**table)).patch("gate", privacy=[drawn])
    before = machine.camera()
    machine.patch("gate", rotate=90)
    after = machine.camera()
    assert after.privacy == ((0.55, 0.1, 0.9, 0.4), (0.8, 0.7, 1, 0.8))
    assert (after.zones, after.ignore) == ({"door": (0.25, 0.5, 0.5, 1)}, ((0, 0, 0.1, 0.25),))
    machine.patch("gate", rotate=None)
    assert machine.camera() == before
    assert machine.start(gate(**table, rotate=90)).camera() == after

    # The same numbers now name another place.
    machine.fleet.edit("gate", lambda editor: [editor.cover(each) for each in (MASK, drawn)])
    assert len(machine.regions()) == 4
    for region in after.privacy:
        machine.fleet.edit("gate", lambda editor, region=region: editor.uncover(region))
    assert machine.regions() == [list(MASK), drawn]
    machine.patch("gate", rotate=0, zones={"door": [0, 0, 1, 0.5]})
    assert machine.camera().zones == {"door": (0, 0, 1, 0.5)}
    machine.fleet.edit("gate", lambda editor: editor.cover(MASK))  # the file's, which was uncovered above
    assert machine.regions().count(list(MASK)) == 1
    with pytest.raises(ConfigError, match=r"cameras\.gate\.zones"):
        machine.patch("gate", rotate=90, zones={"door": "wide"})


def test_masks_that_an_earlier_release_stored_stay_where_they_are_and_then_turn(machine):
    machine.start(gate(privacy=[list(MASK)])).patch("gate", rotate=90)

    def as_it_stored_them(draft):
        draft.set("gate", GIVEN_AT, None)
        draft.set("gate", "privacy 0.0,0.0,0.5,0.25", {"hidden": True, "place": 1})

    machine.fleet.annotate(as_it_stored_them)
    assert machine.start().regions() == [[0, 0, 0.5, 0.25], list(MASK)]
    machine.patch("gate", rotate=180)
    assert machine.regions() == [mask_at(90), [0.75, 0, 1, 0.5]]


def test_a_file_that_turns_a_camera_and_rewrites_its_masks_uncovers_neither_reading(machine):
    machine.start(gate(privacy=[mask_at(0), mask_at(90)]))
    machine.reload(gate(rotate=90, privacy=[mask_at(90), mask_at(180)]))
    assert machine.regions() == sorted([mask_at(90), mask_at(180)])
    machine.reload(gate(rotate=90))
    assert mask_at(90) not in machine.regions()


def test_a_mask_from_now_on_leaves_the_past_until_it_is_drawn_for_that_too(machine, redis):
    play = Play(machine, redis.client, 0)
    play.shoot()
    for past in (False, True):
        machine.fleet.edit("gate", lambda editor, past=past: editor.cover(MASK, past))
        play.shoot()
        shown = [shows_secret(Masks(machine.fleet).picture(*each)) for each in (play.taken[0], play.taken[-1])]
        assert shown == [not past, False]


def test_a_picture_without_geometry_is_masked_where_its_place_is_known_and_else_withheld(machine, redis):
    early = Jpeg(time.time_ns(), encode(scene((160, 128))))
    machine.start(gate(zones={"door": [0, 0, 1, 1]}))
    late, incidents = (
        Jpeg(time.time_ns(), early.data),
        IncidentService(machine.config().settings, RedisStore(redis.url), machine.fleet),
    )
    redis.client.xadd(key("gate.door", "pictures"), late.fields(), id=f"{late.time_ns // 10**6}-0")
    assert incidents.picture_at("gate.door", late.time_ns) == Masks(machine.fleet).picture("gate", early) == early.data
    machine.patch("gate", rotate=180)
    machine.patch("gate", privacy=[mask_at(180)])
    masks = Masks(machine.fleet)
    assert (masks.picture("gate", early), shows_secret(masks.picture("gate", late))) == (None, False)
    assert masks.withhold("gate", late.time_ns, None)
    with pytest.raises(NotFound, match="withheld"):
        incidents.picture_at("gate.door", late.time_ns)


@pytest.mark.parametrize(
    "address",
    [
        "workflows://host:443/id/signature?template=/etc/hostname",
        "workflows://host:443/id/signature?image=no;template=/etc/hostname",
        "workflows://host:443/id/signature?%20TEMPLATE%20=/etc/hostname",
        "fcm://project/device?keyfile=/etc/hostname",
        "vapid://user@example.com/target?subfile=/tmp/written",
        "mailto://user:secret@example.com?pgppub=/etc/hostname",
        "mailto://user:secret@example.com?pgpprv=/etc/hostname",
        "syslog://",
        "DBus://",
    ],
)
def test_only_a_file_can_give_a_sink_that_names_something_local(address, tmp_path, redis):
    machine = Machine(tmp_path / "one", redis.url, fleet_key="k" * 20)
    watch = {"name": "door", "question": "Open?"}
    machine.start(gate(watch=[watch | {"notify": [address]}]))
    machine.fleet.edit("gate", lambda editor: editor.patch_watch("door", {"notify": [address, "ntfy://host/topic"]}))
    for notify in (address, ["mqtt", address]):
        with pytest.raises(ConfigError, match="only a configuration file can"):
            machine.patch("gate", watch=[watch | {"name": "other", "notify": notify}])
