"""An edit neither drops, repeats nor resurrects an alert, and no incident stays open for ever."""

import threading
import time

import pytest
from rig.basics import until
from rig.product import toml
from rig.servers import Hook
from rig.site import EMPTY, THERE, VISIT, InnerWorker
from rig.watching import QUESTION
from stillskip import limits
from stillskip.config import Watch, load
from stillskip.errors import ConfigError, Conflict
from stillskip.watch.plan import WatchRequest


def edited(site, redis, **values):
    """Returns once the worker has followed."""
    before = redis.client.hget("stillskip:{cam}:states", "registered::door")
    site.patch(**values)
    until(lambda: redis.client.hget("stillskip:{cam}:states", "registered::door") != before)


def test_an_incident_and_its_waiting_alerts_outlast_every_edit(own, site, redis, hook):
    mended, hook.status = own(Hook()), lambda alert: 503
    site.store({"webhook": hook.url}).start().play(VISIT, EMPTY, THERE)
    until(lambda: len(site.incidents()) == 2 and hook.tried)
    for values in ({"threshold": 0.75}, {"name": "visitor"}, {"webhook": mended.url}):
        edited(site, redis, **values)
        site.play(THERE)
    site.play(EMPTY)
    until(lambda: len(mended.taken) == 4)
    assert (mended.kinds, len(site.incidents())) == (["raised", "cleared"] * 2, 2)
    assert ({each["watch"] for each in mended.taken}, mended.taken[-1]["name"]) == ({hook.tried[0]["watch"]}, "visitor")


def test_an_address_that_is_put_back_gets_only_new_alerts(site, redis, reader, hook):
    site.store({"webhook": hook.url}).start()
    edited(site, redis, webhook=None)
    site.play(VISIT, EMPTY).settle(reader)
    edited(site, redis, webhook=hook.url)
    site.play(VISIT, EMPTY)
    until(lambda: "cleared" in hook.kinds)
    assert [each["pts"] for each in hook.taken] == [4.5, 6]


@pytest.mark.parametrize("fleet", ["f", None])
@pytest.mark.parametrize(
    ("edit", "reason"),
    [({"threshold": 0.8}, None), ({"name": "gate"}, None), ({"name": "dog", "question": "Dog?"}, "removed")],
)
def test_the_next_worker_ends_an_incident_whose_watch_was_edited_while_none_ran(site, hook, fleet, edit, reason):
    site.settings["fleet"] = fleet
    site.store({"webhook": hook.url}).start().play(THERE)
    until(lambda: hook.taken)
    site.stop()
    site.store({"webhook": hook.url} | edit).start().play(*[THERE] * (not reason), EMPTY)
    until(lambda: len(hook.taken) == 2 and site.incidents()[0].ended_ns)
    assert (hook.kinds, hook.taken[1].get("reason"), len(site.incidents())) == (["raised", "cleared"], reason, 1)


def test_the_incident_of_a_cameras_last_watch_ends_too(site, redis):
    site.store({}).start().play(THERE)
    until(site.incidents)
    site.stop()
    site.store().start()
    until(lambda: site.incidents()[0].end_reason == "removed")
    until(lambda: [name for name in redis.client.hkeys("stillskip:{cam}:states") if b"scores" not in name] == [])


def test_the_incident_of_a_command_line_that_is_not_run_again_is_closed(own, site, monkeypatch):
    monkeypatch.setattr("stillskip.worker.live_worker._SWEEP_EVERY_S", 0.3)
    first = own(InnerWorker(site.store().config, WatchRequest("cam", [Watch(question=QUESTION)])))
    site.play(THERE)
    until(site.incidents)
    time.sleep(1)
    assert site.incidents()[0].ended_ns is None
    first.kill()
    site.start()
    until(lambda: site.incidents()[0].end_reason == "no_worker")


def test_threads_and_connections_do_not_grow_with_watches_or_edits(site, redis, hook):
    watches = [{"name": f"w{number}", "webhook": f"{hook.url}/{number}"} for number in range(40)]
    before = threading.active_count()
    site.store({}, *watches).start().play(VISIT, EMPTY)
    until(lambda: len(hook.taken) == 80)
    for cooldown in range(1, 4):
        edited(site, redis, cooldown=cooldown)
    assert (threading.active_count() - before < 40, len(redis.client.client_list()) < 32) == (True, True)


def test_watches_have_a_limit_and_names_of_their_own(site):
    watches = [{"name": f"w{number}"} for number in range(limits.WATCHES)]
    site.store(*watches)
    with pytest.raises(ConfigError, match=f"limited to {limits.WATCHES} watches"):
        site.fleet.edit("cam", lambda editor: editor.put_watch({"preset": "fire"}))
    with pytest.raises(Conflict, match="a watch of that name"):
        site.patch("w0", name="w1")


def test_a_worker_leaves_the_watches_of_another_machines_file_alone(own, site, hook, tmp_path):
    site.settings["fleet"] = None
    site.store({"webhook": hook.url}).start().play(THERE)
    until(lambda: hook.taken)
    site.stop()
    (namesake := tmp_path / "elsewhere/site.toml").parent.mkdir()
    namesake.write_text(toml({"cameras": {"yard": {"source": "whip", "watch": [{"preset": "fire"}]}}}))
    own(InnerWorker(lambda: load(namesake, site.settings)))
    site.play(EMPTY, VISIT, EMPTY).start()
    until(lambda: len(hook.taken) == 4)
    assert [each.get("reason") for each in hook.taken] == [None] * 4
