"""The check behind the exactly-once claim. It uses only what a consumer can read."""

from itertools import pairwise

# A record may be dated by the camera's clock, and events never are.
CLOCKS_APART_NS = 5 * 10**8


def end_ns(record):
    times = record.frame_times[-1]
    return record.time_ns[-1] + round((times[-1] - times[0]) * 1e9)


def _names(gap, place):
    if gap.get("first_seq") is not None and gap["epoch"] == place[0]:
        return gap["first_seq"] <= place[1] <= gap["last_seq"]
    if "before" not in gap:
        return False
    after = (gap["after"]["epoch"], gap["after"]["seq"]) if gap["after"] else (0, 0)
    return after < place < (gap["before"]["epoch"], gap["before"]["seq"])


def _check_clips(records, gaps):
    places = [(record.epoch, record.seq) for record in records]
    assert places == sorted(set(places)), "a clip is doubled or out of order"
    for epoch, last in dict(places).items():
        for place in {(epoch, seq) for seq in range(last)} - set(places):
            assert any(_names(gap, place) for gap in gaps), f"clip {place} was lost silently: {gaps}"


def _check_ends(records, gaps, events):
    """An `online` is dated from a first picture, and the `offline` after it from a last. Both must be somewhere."""
    spans = [(gap["since_ns"], gap["until_ns"], 1000) for gap in gaps]
    for record in records:
        spans.append((record.time_ns[0], end_ns(record), CLOCKS_APART_NS if record.meta["clock"] == "camera" else 1000))

    def seen(event):
        return any(since - slack <= event["time_ns"] <= until + slack for since, until, slack in spans)

    changes = [event for event in events if event["type"] != "gap"]
    for online, following in pairwise(changes):
        if online["type"] != "online":
            continue
        assert seen(online), f"epoch {online['epoch']} was lost silently: {events}"
        if following["type"] == "offline":
            assert seen(following), f"the tail before {following} was lost silently: {events}"
        else:
            between = events[events.index(online) : events.index(following)]
            assert any(event["type"] == "gap" for event in between), f"a run ended silently: {events}"


def assert_accounted(reader, camera):
    """Every clip is there once and in order, or lies within a gap event. Returns the records and the gaps."""
    # Events first: the camera may still be running, and an event is written after the records that it follows.
    events = reader.events(camera)
    records = list(reader.range(camera))
    gaps = [event for event in reader.events(camera) if event["type"] == "gap"]
    assert records
    _check_clips(records, gaps)
    _check_ends(records, gaps, events)
    return records, gaps
