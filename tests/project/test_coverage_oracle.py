"""The coverage that other tests rely on notices every kind of planted loss."""

from types import SimpleNamespace

import pytest
from rig.account import assert_accounted
from rig.made import make_record


def history():
    records, events = [], []
    for epoch in (1, 2, 3):
        clips = [make_record(seq, epoch=epoch, start_ns=epoch * 10**12) for seq in range(3)]
        events.append({"type": "online", "epoch": epoch, "time_ns": clips[0].time_ns[0]})
        events.append({"type": "offline", "time_ns": clips[-1].time_ns[-1]})
        records += clips
    return records, events


def account(records, events):
    return assert_accounted(SimpleNamespace(range=lambda camera: records, events=lambda camera: events), "cam")


@pytest.mark.parametrize("lost", [[0], [1], [2], [8], [3, 4, 5], [6, 7, 8]], ids=str)
def test_a_loss_passes_only_with_its_gap(lost):
    records, events = history()
    left = [record for n, record in enumerate(records) if n not in lost]
    with pytest.raises(AssertionError, match="lost silently"):
        account(left, events)
    first, last = records[lost[0]], records[lost[-1]]
    gap = {"type": "gap", "since_ns": first.time_ns[0], "until_ns": last.time_ns[-1]}
    gap |= {"epoch": first.epoch, "first_seq": first.seq, "last_seq": last.seq}
    assert account(left, [*events, gap]) == (left, [gap])


def test_a_double_and_a_run_without_an_end_are_noticed():
    records, events = history()
    with pytest.raises(AssertionError, match="doubled"):
        account([records[0], *records], events)
    with pytest.raises(AssertionError, match="ended silently"):
        account(records, events[:1] + events[2:])
