"""A short run of `make soak`, and proof that its oracle can fail."""

import contextlib

from rig.soak import Soak


def test_the_account_survives_each_fault_and_planted_losses_are_found(tmp_path, small):
    with contextlib.ExitStack() as stack:
        soak = Soak(tmp_path, small, 0, stack).run(16)
        verdict = soak.verdict()
        assert verdict["complaints"] == []
        assert verdict["frames"] > 200

        records, periods = list(soak.reader.range("tcp")), soak.reader.coverage("tcp")
        middle = next(at - 1 for at, record in enumerate(records) if record.seq == 2 and at > 2)
        for planted, complaint in [
            (records[:middle] + records[middle + 1 :], "lost silently"),
            (records[1:], "lost silently"),
            (records[:-2], "lost silently"),
            (records[: middle + 1] + records[middle:], "doubled"),
        ]:
            assert complaint in " ".join(soak.complaints("tcp", planted, periods))
        soak.redises[0].client.xdel("stillskip:{tcp}:clips", records[middle].id)
        assert "no cause" in " ".join(soak.verdict()["complaints"])
