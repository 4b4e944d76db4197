"""Sampling and capture times, for clocks that are true and clocks that lie."""

from itertools import accumulate, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st
from stillskip.pipeline.ingest.timing.backlog import Arrived, with_backlog_dated
from stillskip.pipeline.ingest.timing.drift import Arrival
from stillskip.pipeline.ingest.timing.timeline import Timeline


def arrival(seconds, stepped=0, prompt=True):
    return Arrival(1000 + seconds, int((1.7e9 + seconds + stepped) * 1e9), prompt)


def dated(stamp):
    return stamp.time_ns / 1e9 - 1.7e9


def sampled(timeline, frames, **options):
    """`frames` are pairs of a pts and an arrival. Returns pairs of a stamp and an arrival."""
    return [(stamp, at) for pts, at in frames if (stamp := timeline.stamp(pts, arrival(at, **options)))]


@given(
    st.sampled_from([0.2, 1, 2, 3, 7.5]),
    st.sampled_from([10, 25, 29.97, 60]),
    st.floats(-5, 1e5),
    st.randoms(use_true_random=False),
)
def test_sampling_keeps_its_rate_and_capture_times_ignore_jitter(fps, rate, first, random):
    timeline, delay, stamps = Timeline(fps), 0, []
    for n in range(int(10 * rate)):
        delay = max(delay - 1 / rate, random.uniform(0, 0.3) * (n > 0))
        stamps += filter(None, [timeline.stamp(first + n / rate, arrival(n / rate + delay))])
    assert abs(len(stamps) - 10 * fps) <= 1
    assert len({stamp.epoch for stamp in stamps}) == 1
    assert all(-0.001 <= dated(stamp) - (stamp.pts - first) <= 0.11 for stamp in stamps)
    assert not any(stamp.resumed for stamp in stamps)


@pytest.mark.parametrize("rate", [5, 10, 25])
@pytest.mark.parametrize("factor", [0.01, 0.1, 0.5, 0.84, 0.93, 0.97, 0.985, 0.995, 1.02, 1.05, 1.2, 2, 10, 100])
def test_a_clock_at_the_wrong_rate_is_sampled_and_dated_by_arrival(factor, rate):
    timeline, times = Timeline(2), [n / rate + 0.004 * (n % 3) for n in range(300 * rate)]
    found = sampled(timeline, [(n / rate * factor, at) for n, at in enumerate(times)])
    assert len({stamp.epoch for stamp, _ in found}) == 1
    assert max(abs(dated(stamp) - at) for stamp, at in found) < 1
    assert len([stamp for stamp, at in found if at >= 100]) == pytest.approx(400, abs=3)
    assert len(found) == pytest.approx(600, abs=12)
    assert timeline.drift.wrong == (factor != 0.995)


@pytest.mark.parametrize("rate", [1, 10])
def test_a_clock_that_goes_slow_in_mid_stream_is_found_out(rate):
    timeline, times = Timeline(1), [n / rate for n in range(60 * rate)]
    found = sampled(timeline, [(min(at, 20) + max(0, at - 20) / 100, at) for at in times])
    assert max(abs(dated(stamp) - at) for stamp, at in found) < 1
    assert (timeline.drift.wrong, len([at for _, at in found if at >= 35])) == (True, 25)


def test_a_stall_just_after_connecting_does_not_blame_the_clock():
    timeline = Timeline(2)
    sampled(timeline, [(0, 0.1), (0.1, 0.12), (0.2, 2.4), (2.5, 2.5), (2.6, 2.6)])
    assert not timeline.drift.wrong


def test_a_clock_that_is_mended_is_believed_again():
    timeline = Timeline(2)
    found = sampled(timeline, [(min(n, 100) / 20 + max(0, n - 100) / 10, n / 10) for n in range(600)])
    assert not timeline.drift.wrong
    assert len({stamp.epoch for stamp, _ in found}) == 1
    assert max(abs(dated(stamp) - at) for stamp, at in found) < 1


def test_a_reader_that_falls_behind_does_not_blame_the_clock():
    timeline = Timeline(2)
    found = sampled(timeline, [(n / 10, n / 7) for n in range(300)], prompt=False)
    assert not timeline.drift.wrong
    assert max(abs(dated(stamp) - stamp.pts) for stamp, _ in found) < 0.31


def test_a_stream_that_catches_up_loses_nothing_and_one_that_paused_has_a_hole():
    late = sampled(Timeline(2), [(n / 10, max(n / 10, 18 + n / 1000) if n >= 50 else n / 10) for n in range(300)])
    assert (len(late), any(stamp.resumed for stamp, _ in late)) == (60, False)
    assert max(abs(dated(stamp) - stamp.pts) for stamp, _ in late) < 0.2
    paused = sampled(Timeline(2), [(n / 10, n / 10 + 13 * (n >= 50)) for n in range(300)])
    assert [round(at) for stamp, at in paused if stamp.resumed] in ([18], [19])
    assert max(abs(dated(stamp) - at) for stamp, at in paused) < 0.01


@pytest.mark.parametrize("bunched_from", [50, 43])
def test_frames_without_timestamps_that_waited_through_a_stall_are_not_taken_for_new(bunched_from):
    """A brief stall may come just before it."""
    times = [max(n / 10, 8 + (n - 50) / 1000) if n >= 50 else n / 10 for n in range(120)]
    times[bunched_from:50] = [4.9 + n / 1000 for n in range(50 - bunched_from)]
    timeline = Timeline(2)
    taken = {n: stamp for n, at in enumerate(times) if (stamp := timeline.stamp(None, arrival(at)))}
    assert all(abs(dated(stamp) - n / 10) < 0.15 for n, stamp in taken.items() if not bunched_from <= n < 50)
    assert [n for n, stamp in taken.items() if stamp.resumed] == [81]


@pytest.mark.parametrize("stalled_from", range(5))
def test_frames_that_waited_through_a_stall_at_the_start_are_not_taken_for_new(stalled_from):
    timeline = Timeline(2)
    timeline.expect(arrival(-0.1).monotonic_s)
    times = [max(n / 10, 3 + n / 1000) if n >= stalled_from else n / 10 for n in range(60)]
    taken = {n: stamp for n, at in enumerate(times) if (stamp := timeline.stamp(None, arrival(at)))}
    assert all(abs(dated(stamp) - n / 10) < 0.15 for n, stamp in taken.items())
    assert min(n for n in taken if n >= stalled_from) == 31
    gaps = len(timeline.gaps.take_earlier()) + sum(stamp.resumed for stamp in taken.values())
    assert gaps == (stalled_from > 0)


@pytest.mark.parametrize("stamped", [True, False])
@pytest.mark.parametrize("first", [[0], [0, 1], [0, 1, 2], [0, 28], [0, 1, 26, 27, 48]])
def test_holes_among_the_first_frames_are_each_declared_once(stamped, first):
    timeline, gaps, taken = Timeline(5), [], []
    for at in (n / 10 for n in (*first, *range(60, 90))):
        if stamp := timeline.stamp(at if stamped else None, arrival(at)):
            gaps += [(taken[-1], stamp.time_ns)] if stamp.resumed else []
            gaps += [(hole.since_ns, hole.until_ns) for hole in timeline.gaps.take_earlier()]
            taken.append(stamp.time_ns)
    assert sorted(gaps) == [(one, other) for one, other in pairwise(taken) if other - one > 0.35e9] != []


@pytest.mark.parametrize(
    ("fps", "interval", "stamped"), [(2, 1, False), (0.2, 5, False), (2, 3, True), (25, 0.1, True)]
)
def test_a_source_that_is_slow_from_the_start_has_no_hole(fps, interval, stamped):
    timeline = Timeline(fps)
    for at in (n * interval for n in range(20)):
        assert not timeline.stamp(at if stamped else None, arrival(at)).resumed
        assert timeline.gaps.take_earlier() == []


def test_a_second_stall_is_not_taken_for_a_pause_in_the_cameras_clock():
    """FFmpeg gives each frame only when the next one comes."""
    taken = [n / 10 for n in (*range(50), 62, *range(80, 120))]
    found = sampled(Timeline(10), pairwise(taken))
    assert {round(stamp.pts, 1) for stamp, _ in found} <= set(taken)
    assert max(abs(dated(stamp) - stamp.pts) for stamp, _ in found) < 0.2


@pytest.mark.parametrize("sent", [[*range(50), 70, 71], [*range(5), 21, 22, 23, 24, 45]])
def test_stalls_misdate_no_frame_of_a_stream_that_ffmpeg_holds_two_frames_of(sent):
    """As of MPEG-TS, which is open after seven frames."""
    taken = [n / 10 for n in (*sent, *range(sent[-1] + 21, 150))]
    packets = [Arrived(None, pts, arrival(max(at, taken[9])), False) for pts, at in zip(taken, taken[2:], strict=False)]
    timeline = Timeline(10)
    arrived = with_backlog_dated(iter(packets), arrival(0).monotonic_s)
    stamps = {each.dts_s: stamp for each in arrived if (stamp := timeline.stamp(each.dts_s, each.arrival))}
    assert max(abs(dated(stamp) - pts) for pts, stamp in stamps.items()) < 0.3
    assert set(stamps) >= {taken[0], *taken[len(sent) : -2]}


@pytest.mark.parametrize(("ended_at", "used"), [(0.3, 2), (6, 0)])
def test_frames_of_a_stream_that_ends_as_it_opens_are_used_only_if_they_can_be_dated(ended_at, used):
    packets = [Arrived(None, pts, arrival(ended_at), False) for pts in (0, 0.1)]
    assert len(list(with_backlog_dated(iter(packets), arrival(0).monotonic_s))) == used


def test_the_first_frame_of_a_source_that_sends_in_bursts_is_not_held_for_long():
    packets = (Arrived(None, n / 25, arrival((n // 10 + 1) * 0.4), False) for n in range(1000))
    first = next(with_backlog_dated(packets, arrival(0).monotonic_s))
    assert first.arrival.monotonic_s == pytest.approx(arrival(0.04).monotonic_s)
    assert next(packets).dts_s < 2.5


def test_a_second_stall_is_not_taken_for_a_source_that_has_slowed():
    times = [n / 10 if n < 50 else max(n / 10, (7.4 if n < 74 else 9) + n / 1e4) for n in range(120)]
    timeline = Timeline(5)
    taken = {n: stamp for n, at in enumerate(times) if (stamp := timeline.stamp(None, arrival(at)))}
    assert max(abs(dated(stamp) - n / 10) for n, stamp in taken.items()) < 0.15
    assert [n for n, stamp in taken.items() if stamp.resumed] == [91]


def thawed(taken, freezes, read_s):
    """When a reader gets each frame, if it is frozen at times and needs `read_s` for one, and whether it waited."""
    at = 0
    for each in taken:
        waited, at = each > at, max(each, at + read_s)
        for since, until in freezes:
            at = until if since <= at < until else at
        yield at, waited


@given(
    st.lists(st.tuples(st.floats(0.1, 2.5), st.floats(0.01, 0.8)), min_size=1, max_size=4),
    st.sampled_from([0.001, 0.03]),
    st.booleans(),
)
def test_our_own_freezes_misdate_no_frame_and_hide_no_hole(spells, read_s, stamped):
    ends = list(accumulate((seconds for spell in spells for seconds in spell), initial=5))
    taken, timeline, found = [n / 10 for n in range(300)], Timeline(5), {}
    for each, (at, waited) in zip(taken, thawed(taken, list(pairwise(ends))[::2], read_s), strict=True):
        if stamp := timeline.stamp(each if stamped else None, arrival(at, prompt=stamped or waited)):
            found[each] = stamp
    assert max(abs(dated(stamp) - each) for each, stamp in found.items()) < (0.2 if stamped else 1.1)
    assert all(later - earlier < 1.35 or found[later].resumed for earlier, later in pairwise(found))


@given(st.floats(1.5, 20), st.sampled_from([0.05, 0.2]), st.randoms(use_true_random=False))
def test_jitter_after_a_pause_is_not_taken_for_catching_up(pause, jitter, random):
    times = [n / 4 + (n >= 20) * (pause + random.uniform(0, jitter)) for n in range(100)]
    found = sampled(Timeline(2), [(n / 4, at) for n, at in enumerate(times)])
    assert max(abs(dated(stamp) - at) for stamp, at in found) <= jitter + 0.01
    assert sum(stamp.resumed for stamp, _ in found) == 1
    assert len([at for _, at in found if at > times[60]]) >= 19


@pytest.mark.parametrize("every", [3, 6, 20])
def test_a_source_without_timestamps_that_always_sends_in_bursts_is_used(every):
    times = [n // every * every / 10 + n % every / 1e4 for n in range(600)]
    used = {round(at, 1) for _, at in sampled(Timeline(5), [(None, at) for at in times])}
    assert used >= {round(at, 1) for at in times[150:]}


def test_a_source_without_timestamps_that_has_slowed_is_used_whole_again():
    times = [n / 10 for n in range(50)] + [5 + 2 * n for n in range(40)]
    assert [at for _, at in sampled(Timeline(2), [(None, at) for at in times])][-20:] == times[-20:]


def test_a_source_without_timestamps_that_comes_back_faster_is_used_again():
    times = [n / 4 for n in range(40)] + [12 + n / 25 for n in range(250)]
    assert [int(at) for stamp, at in sampled(Timeline(2), [(None, at) for at in times]) if stamp.resumed] == [14]


@pytest.mark.parametrize("stamped", [True, False])
def test_holes_in_quick_succession_are_each_declared(stamped):
    times = [n / 10 for n in (*range(50), 68, 69, 89, 90, *range(114, 140))]
    found = sampled(Timeline(5), [(at if stamped else None, at) for at in times])
    assert [int(at) for stamp, at in found if stamp.resumed] == ([6, 8, 11] if stamped else [6, 9, 11])


@pytest.mark.parametrize(("rate", "lost"), [(2, [9]), (25, range(100, 130))])
def test_lost_frames_leave_a_hole_and_a_slow_source_does_not(rate, lost):
    found = sampled(Timeline(2), [(n / rate, n / rate) for n in range(20 * rate) if n not in lost])
    assert [round(at * rate) for stamp, at in found if stamp.resumed] == [lost[-1] + 1]
    assert not any(stamp.resumed for stamp, _ in sampled(Timeline(2), [(n * 3, n * 3) for n in range(20)]))


@pytest.mark.parametrize(
    ("pts", "at", "stepped", "breaks"),
    [
        (101, 1, 0, False),
        (120, 20, 0, False),
        (-500, 1, 0, True),
        (47222, 1, 0, True),
        (101, 1, -3600, True),
        (101, 45, 0, True),
    ],
)
def test_a_jump_in_either_clock_starts_a_new_epoch(pts, at, stepped, breaks):
    timeline = Timeline(2)
    first = timeline.stamp(100, arrival(0))
    ((second, at),) = sampled(timeline, [(pts, at), (pts + 0.1, at + 0.1)], stepped=stepped)
    assert (second.epoch > first.epoch) == breaks
    assert abs(second.time_ns - arrival(at, stepped).wall_ns) < 1e7


@pytest.mark.parametrize("pts", [None, 7.0])
@pytest.mark.parametrize("file_start_ns", [None, 0])
def test_missing_or_stuck_timestamps_still_give_the_rate(pts, file_start_ns):
    timeline = Timeline(2, file_start_ns)
    assert [n for n in range(20) if timeline.stamp(pts, arrival(n / 10), 0.1)] == [0, 5, 10, 15]


def test_the_cameras_clock_is_used_only_when_it_is_sane():
    clocks = [arrival(-0.2).wall_ns, arrival(3600).wall_ns, 0]
    stamps = [Timeline(2).stamp(0, arrival(0), camera_ns=clock) for clock in clocks]
    assert [(round(dated(stamp), 3), stamp.by_camera) for stamp in stamps] == [(-0.2, True), (0, False), (0, False)]


@pytest.mark.parametrize("ahead", [-4, 4])
def test_times_move_over_to_the_cameras_clock_without_a_jump(ahead):
    timeline, clock = Timeline(2), arrival(ahead).wall_ns
    stamps = [timeline.stamp(n / 2, arrival(n / 2), camera_ns=clock if n > 5 else None) for n in range(60)]
    assert all(0.37 < dated(later) - dated(earlier) < 0.63 for earlier, later in pairwise(stamps))
    assert (stamps[-1].by_camera, round(dated(stamps[-1]) - stamps[-1].pts, 3)) == (True, ahead)


def test_a_cameras_clock_that_drifts_away_is_given_up():
    timeline = Timeline(2)
    stamps = [timeline.stamp(n / 2, arrival(n / 2 * 1.004), camera_ns=arrival(0).wall_ns) for n in range(2000)]
    assert max(abs(dated(stamp) - stamp.pts * 1.004) for stamp in stamps) < 0.6
