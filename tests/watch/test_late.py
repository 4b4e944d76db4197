"""Late is better than never: what a worker missed is judged by the rules of its time, and the rest is accounted for."""

import random
import weakref
from dataclasses import replace

import numpy as np
import pytest
from rig.basics import until
from rig.engine import POISON
from rig.made import make_record
from rig.site import EMPTY, THERE, VISIT
from rig.watching import QUESTION, summary
from stillskip.config import Watch
from stillskip.records import Offline, Period
from stillskip.records.coverage.watches import Lapse, Progress, watched
from stillskip.records.stores.redis import RedisStore
from stillskip.watch.alert_state import AlertState
from stillskip.watch.frame_selection import FrameSelector, ShownFrame
from stillskip.watch.items import RecordDone
from stillskip.watch.live.backlog import Backlog, jump
from stillskip.watch.live.backlog_pass import BacklogPass
from stillskip.watch.live.late_job import LateJob
from stillskip.watch.steps import StepBuilder, TokenFrame
from stillskip.watch.tracker import Tracker, track


def clips_of(signs):
    """Two steps each."""
    records = []
    for seq in range(len(signs) // 2):
        rows = np.float32(signs[2 * seq : 2 * seq + 2]).repeat(8).reshape(2, 8)
        made = make_record(seq, grid=(2, 1, 1), counts=[1, 1], rows=rows, changed=[1, 1], previous=f"{seq}-0")
        records.append(replace(made, id=f"{seq + 1}-0"))
    return records


def passed(watch, state, records, until_ns=2**63):
    """The outcomes of one pass, and its alerter."""

    def read(pictures, questions):
        for picture in pictures:
            picture.readings = dict.fromkeys(questions, 0.97 if picture.record.frame(picture.step).max() > 0 else 0.03)

    tracker, steps = Tracker("cam", {"id": watch}, {"id": state}, read), StepBuilder(None)
    items = [
        item
        for record in records
        for item in (*(step for step in steps.of_record(record) if step.time_ns <= until_ns), RecordDone(record.id))
    ]
    return list(track(tracker, items)), tracker.cursors[0].alerter


@pytest.mark.parametrize("least_s", [0, 1.5])
def test_wherever_a_watch_jumps_each_event_has_one_alert_and_one_end(least_s):
    chance, watch = random.Random(0), Watch(question="?", cooldown=0, **{"for": least_s})

    def go_on(state, records, alerts, backlogs):
        outcomes, alerter = passed(watch, state, records)
        for outcome in outcomes:
            alerts += outcome.alerts
            for junction in outcome.junctions.values():
                backlogs[-1].settle(junction)
        return alerter

    for _ in range(400):
        runs = [[sign] * chance.randint(2, 7) for sign in [-1, 1] * 4]
        records = clips_of([sign for run in runs for sign in run] + [-1] * 4)
        events = [alert for each in passed(watch, AlertState(), records)[0] for alert in each.alerts]
        state, alerts, at, backlogs = AlertState(), [], 0, []
        for stop, newest in zip(*[iter(sorted(chance.sample(range(1, len(records) - 2), 4)))] * 2, strict=True):
            go_on(state, records[at:stop], alerts, backlogs)
            unsettled = backlogs.pop() if backlogs and backlogs[-1].joined is None else None
            backlogs.append(jump("id", state, records[newest], unsettled))
            at = newest
        pause = chance.randint(at + 1, len(records))  # where the live pass is while the backlogs are judged
        live = go_on(state, records[at:pause], alerts, backlogs)
        if backlogs[-1].joined is None:
            pause, live = len(records), go_on(state, records[pause:], alerts, backlogs)
        for backlog in map(Backlog.parse, map(Backlog.dump, backlogs)):
            own = records[int(backlog.entry[:-2]) : int(backlog.last_entry[:-2])]
            outcomes, alerter = passed(watch, backlog, own, backlog.until_ns)
            for alert in (alert for each in outcomes for alert in each.alerts):
                alerts += backlog.hand_over(alert, live) if backlog.ends_inherited(alert) else backlog.sift(alert)
            alerts += backlog.finish(alerter)
        go_on(state, records[pause:], alerts, backlogs)
        raises = sorted((alert["pts"], alert["incident"]) for alert in alerts if alert["type"] == "raised")
        assert len(raises) == len(events) // 2, runs
        assert all(a["pts"] <= pts < b["pts"] for (pts, _), a, b in zip(raises, events[::2], events[1::2], strict=True))
        assert sorted(alert["incident"] for alert in alerts if alert["type"] == "cleared") == sorted(
            r[1] for r in raises
        )


def test_a_watchs_coverage_is_what_a_plain_walk_through_time_gives():
    chance = random.Random(0)

    def span():
        return sorted(chance.sample(range(1, 60), 2))

    for _ in range(200):
        edges = [1, *sorted(chance.sample(range(2, 60), 5)), 60]
        kinds = [chance.choice(["recorded", "recorded", "gap", "expired"]) for _ in edges]
        coverage = [
            Period(k, *ends, "lost" if k == "gap" else None) for k, *ends in zip(kinds, edges, edges[1:], strict=False)
        ]
        passes = [Progress(chance.randrange(30, 70)), Progress(*span())]
        lapses = [Lapse("id", "off", "disarmed", *span()), Lapse("id", "unwatched", "black", *span())]
        found = [p.kind for p in watched(coverage, passes, lapses) for _ in range(p.since_ns, p.until_ns)]
        for time_ns, kind in zip(range(1, 60), found, strict=True):
            (recorded,) = (each.kind for each in coverage if each.since_ns <= time_ns < each.until_ns)
            off, black = (each.since_ns <= time_ns < each.until_ns for each in lapses)
            waits = any(each.reached_ns <= time_ns < (each.until_ns or 99) for each in passes)
            lost = black or recorded == "gap" or (waits and recorded == "expired")
            assert kind == ("off" if off else "unwatched" if lost else "pending" if waits else "watched")


@pytest.fixture
def away(site, reader, hook, monkeypatch):
    """A site whose worker has watched one clip, and has then been away for long."""
    site.store({"webhook": hook.url}).start(offline_after=1).play(EMPTY).settle(reader).stop()
    monkeypatch.setattr("stillskip.watch.live.feeder.BEHIND_S", 0.01)
    return site


def test_a_worker_that_is_back_judges_the_newest_first_and_then_what_it_missed(away, reader, hook, redis):
    away.play(VISIT, *[EMPTY] * 4, THERE, THERE)
    assert away.watched(reader) == [("watched", None, 0, 2), ("pending", "not_yet_judged", 2, 16)]
    assert RedisStore(redis.url).group_lags(["cam"]) == {"cam": {}}
    away.start().settle(reader).play(EMPTY)
    until(lambda: len(hook.taken) == 4)
    assert summary(hook.taken) == [("raised", 15.5), ("raised", 2.5), ("cleared", 4), ("cleared", 16.5)]
    assert hook.taken[1]["late"]
    assert away.watched(reader) == [("watched", None, 0, 18)]
    assert until(lambda: [each.ended_ns is not None for each in away.incidents()] == [True, True])


def test_a_backlog_holds_no_records_between_its_turns_and_each_visit_has_one_alert(away, reader, monkeypatch):
    passes, left_open, turn = weakref.WeakSet(), [], LateJob.turn

    def noted_pass(*arguments):
        passes.add(made := BacklogPass(*arguments))
        return made

    def noted_turn(job):
        after_s = turn(job)
        left_open.append(len(passes))
        return after_s

    monkeypatch.setattr("stillskip.watch.live.late_job._TURN_S", 0)
    monkeypatch.setattr("stillskip.watch.live.late_job.BacklogPass", noted_pass)
    monkeypatch.setattr(LateJob, "turn", noted_turn)
    away.play(*[VISIT, EMPTY] * 10, EMPTY).start().settle(reader)
    visits = [[("raised", 2.5 + 4 * n), ("cleared", 4 + 4 * n)] for n in range(10)]
    assert summary(reader.alerts("cam")) == [alert for visit in visits for alert in visit]
    assert away.watched(reader) == [("watched", None, 0, 44)]
    assert (len(left_open) > 3, set(left_open)) == (True, {0})


def test_a_walk_while_disarmed_or_before_a_watch_was_made_never_alerts(away, reader, hook):
    away.patch(armed=False)
    away.play(VISIT, EMPTY).patch(armed=True)
    away.play(VISIT, EMPTY).patch(threshold=0.99)
    away.play(VISIT, EMPTY).fleet.edit("cam", lambda editor: editor.put_watch({"preset": "fire"}))
    away.play(EMPTY, EMPTY).start().settle(reader).settle(reader, "fire")
    assert summary(reader.alerts("cam")) == [("raised", 6.5), ("cleared", 8)]
    assert away.watched(reader) == [("watched", None, 0, 2), ("off", "disarmed", 2, 6), ("watched", None, 6, 18)]
    assert away.watched(reader, "fire") == [("watched", None, 14, 18)]
    assert [period[:2] for period in away.watched(reader, "no such watch")] == [("unwatched", "no_worker")]


def test_only_video_that_has_expired_goes_unwatched_and_that_is_told(away, reader, hook, redis):
    away.play(VISIT, EMPTY, VISIT, *[EMPTY] * 4)
    redis.client.xtrim("stillskip:{cam}:clips", 5, approximate=False)
    away.start().settle(reader)
    until(lambda: hook.notices and len(hook.taken) == 2)
    assert summary(hook.taken) == [("raised", 6.5), ("cleared", 8)]
    assert away.watched(reader) == [("watched", None, 0, 2), ("unwatched", "expired", 2, 6), ("watched", None, 6, 16)]
    (notice,) = hook.notices
    assert (notice["type"], notice["cause"], notice["until_ns"] - notice["since_ns"]) == ("skipped", "expired", 4e9)


def test_video_that_has_left_redis_is_judged_from_the_archive(away, reader, hook, redis, tiny_search, tmp_path):
    from stillskip.archive.archiver import Archiver
    from stillskip.runtime import Service

    away.settings |= {"archive": str(tmp_path / "archive"), "search_model": tiny_search}
    away.play(VISIT, *[EMPTY] * 6)
    Archiver(Service(), away.config(), print, replay=True).replay(captions=False)
    for stream in ("clips", "pictures"):
        redis.client.xtrim(f"stillskip:{{cam}}:{stream}", 2, approximate=False)
    away.start().settle(reader)
    until(lambda: len(hook.taken) == 2)
    assert (summary(hook.taken), bool(hook.taken[0]["picture"])) == ([("raised", 2.5), ("cleared", 4)], True)
    assert away.watched(reader) == [("watched", None, 0, 16)]


def test_a_worker_that_falls_behind_does_the_same(site, engine, reader, monkeypatch):
    monkeypatch.setattr("stillskip.watch.live.feeder.BEHIND_S", 1)
    site.store({}).start(engine_requests=1)
    engine.delay_s = 0.05
    engine.open.clear()
    site.play(*[VISIT, EMPTY] * 10, THERE)
    engine.open.set()
    site.settle(reader)
    raises = [alert["pts"] for alert in reader.alerts("cam") if alert["type"] == "raised"]
    assert sorted(raises) == [*(0.5 + 4 * n for n in range(10)), 41.5]
    assert raises.index(41.5) < 5


@pytest.mark.parametrize("status", [403, 400, 503])
def test_an_engine_that_refuses_everything_for_a_while_loses_nothing_and_is_told(site, engine, reader, hook, status):
    site.store({"webhook": hook.url}).start(offline_after=1).play(EMPTY).settle(reader)
    engine.status = status
    site.play(VISIT, EMPTY)
    until(lambda: hook.notices)
    engine.status = 200
    until(lambda: len(hook.notices) == len(hook.taken) == 2)
    assert (hook.told, hook.kinds) == ([("engine_down", "engine"), ("engine_up", "engine")], ["raised", "cleared"])


def test_a_frame_that_is_set_aside_is_unwatched_time(site, reader):
    site.store({}).start().play(EMPTY, [POISON] * 4, EMPTY).settle(reader)
    assert site.watched(reader) == [("watched", None, 0, 2), ("unwatched", "set_aside", 2, 4), ("watched", None, 4, 6)]


def test_alerts_go_on_with_their_pictures_after_the_clock_has_gone_back(site, reader, hook, tiny, redis):
    from rig.engine import scene

    site.store({"webhook": hook.url}).start().play(EMPTY).settle(reader)
    early = scene(tiny(), 4, [-1], start_ns=site.start_ns, entry="1-0", after=1.5, unchanged=[], changed=[4])
    site.writer.outbox.early_frame(early)
    until(lambda: redis.client.exists("stillskip:{cam}:glimpses"))
    site.start_ns -= 3600 * 10**9
    site.play(VISIT, EMPTY, epoch=2)
    until(lambda: hook.kinds == ["raised", "cleared"])
    assert hook.taken[0]["picture"]


def test_alerts_go_on_while_the_archive_cannot_be_read(site, hook, tmp_path):
    (tmp_path / "disk").write_text("in place of a folder")
    site.store({"webhook": hook.url}).start(archive=str(tmp_path / "disk/archive")).play(VISIT, EMPTY)
    until(lambda: hook.kinds == ["raised", "cleared"])


def test_further_visits_are_noted_on_the_incident(site, reader):
    somebody_else = np.ones((4, 64))
    somebody_else[3] = -1
    two = [tuple(map(tuple, somebody_else))] * 4
    site.store({"cooldown": 60}).start().play(THERE, THERE, two, EMPTY, VISIT, EMPTY).settle(reader)
    until(lambda: [len(each.visits) for each in site.incidents()] == [2])
    assert [(at - site.start_ns) / 1e9 for at in site.incidents()[0].visits] == [4, 8.5]


def test_an_incident_that_ends_because_the_camera_went_blind_says_so(site, reader, hook):
    site.store({"webhook": hook.url}).start(offline_after=1).play(THERE).play(EMPTY, blind=["black"] * 4)
    until(lambda: hook.notices and len(hook.taken) == 2)
    site.play(EMPTY)
    until(lambda: len(hook.notices) == 2)
    assert (hook.taken[1]["reason"], hook.told) == ("black", [("trouble", "black"), ("trouble_over", "black")])
    assert site.watched(reader) == [("watched", None, 0, 2), ("unwatched", "black", 2, 4), ("watched", None, 4, 6)]


def test_a_visit_after_a_hole_that_no_event_announced_is_a_new_incident(site, hook):
    site.store({"webhook": hook.url}).start().play(THERE)
    site.start_ns += 20 * 10**9
    site.play(THERE, epoch=2)
    until(lambda: hook.kinds == ["raised", "offline", "raised"])
    assert hook.taken[1]["time_ns"] - hook.taken[0]["time_ns"] == 2e9


def test_a_jump_over_a_quiet_scene_asks_nothing_again(site, engine, reader, monkeypatch):
    site.store({}).start().play(EMPTY).settle(reader)
    asked = len(engine.requests)
    monkeypatch.setattr("stillskip.watch.live.feeder.BEHIND_S", 0.01)
    monkeypatch.setattr("stillskip.worker.poller.Poller.poll", lambda self: None)  # as if it had no thread to spare
    site.play(*[EMPTY] * 8).settle(reader)
    assert (len(engine.requests), len(reader.scores("cam", QUESTION)) > 2) == (asked, True)


def test_a_frame_that_is_read_again_lets_the_first_copy_go():
    (record,), selector, asked = clips_of([1, 1]), FrameSelector(), []

    def ask(pictures):
        asked.extend(pictures)
        for picture in pictures:
            picture.readings = {"?": 0.9}

    first, again = TokenFrame(record, 0), TokenFrame(replace(record), 1)
    for picture in (first, again):
        selector.select([ShownFrame(picture, 0, rests=True)], ["?"], ask)
    assert (asked, selector.anchor, again.readings) == ([first], again, {"?": 0.9})


def test_a_handover_between_daemons_ends_no_incident(site, hook):
    site.store({"webhook": hook.url}).start().play(THERE)
    site.writer.outbox.announce(Offline(site.time_ns() - 5 * 10**8, "moved to another member"))
    site.play(THERE, EMPTY, epoch=2)
    until(lambda: len(hook.taken) == 2)
    assert summary(hook.taken) == [("raised", 0), ("cleared", 4.5)]
