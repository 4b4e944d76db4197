"""The device loop as a GPU runs it. Runs on a GPU, or as a script in Triton's interpreter."""

import sys
from collections import Counter
from unittest.mock import patch

import numpy as np
from stillskip.models import Checkpoint
from stillskip.pipeline.device.batch import TorchRunner
from stillskip.pipeline.device.encoder import Encoder
from stillskip.pipeline.device.graphs import GraphRunner
from stillskip.pipeline.device.transfer import DeviceEvent, TransferBuffer
from stillskip_kernels import triton_attention, triton_evs, triton_gather, triton_rows
from torch.utils._python_dispatch import TorchDispatchMode

from rig.basics import until
from rig.inside import Inside
from rig.made import relative_error

KERNELS = [
    triton_attention.store_keys_kernel,
    triton_attention.cached_attention_kernel,
    triton_evs.pair_distances_kernel,
    triton_gather.gather_rows_kernel,
    triton_rows.copy_rows_kernel,
]


def pictures(family, seed, steps):
    """Two cells by two. One is painted anew at every step but the third."""
    random, side = np.random.default_rng(seed), family.cell
    picture = random.integers(0, 256, (4, 4, 3), np.uint8).repeat(side // 2, 0).repeat(side // 2, 1)
    for step in range(steps):
        if step != 2:
            picture = picture.copy()
            picture[8:20, 8:20] = (0, 255, 255, 110)[step % 4]
        yield from [picture] * family.frames_per_step


def run(encoder, cameras, overlap):
    """Live cameras in step with each other, half of them adaptive. Returns each one's records."""
    inside = Inside(encoder, overlap)
    fed = [
        inside.add("whip", f"c{n}", steps=4, ratio=0.65, max_error=0.01, mode=("ratio", "adaptive")[n % 2])
        for n in range(cameras)
    ]
    for n, each in enumerate(fed):
        each.put(*pictures(encoder.family, n % 4, 4)).close()
    receive = inside.links.receive

    def all_at_once():
        """What the sender has on its way arrives before the loop goes on, so that batches do not depend on timing."""
        until(lambda: not inside.sender._woken and not inside.link.backlog)
        while inside.links.wait(0.1):
            yield from receive()

    with patch.object(inside.links, "receive", all_at_once):
        inside.until(lambda: all(each.ended for each in fed))
    return [each.records for each in fed]


class Calls(TorchDispatchMode):
    """Counts torch's operations, our kernels' launches, copies and waits, for each batch."""

    def __init__(self):
        super().__init__()
        self.batches, self.now, self.order = [], Counter(), []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        self.now["torch"] += 1
        return operation(*arguments, **options or {})

    def counting(self, owner, name, label):
        plain = getattr(owner, name)

        def counted(*arguments, **options):
            before = self.now["torch"]
            result = plain(*arguments, **options)
            self.now[label] += 1
            self.order.append(label)
            if label == "launch":  # the interpreter's own operations would not run on a GPU
                self.now["torch"] = before
            if label == "batch":
                self.batches.append(self.now)
                self.now = Counter()
            return result

        return patch.object(owner, name, counted)


def check_calls_per_batch(model, device, counts=(4, 32)):
    encoder, most = Encoder(Checkpoint(model), device, "float32"), []
    assert isinstance(encoder.runner, GraphRunner)
    # Pools are made once, and that is not what is counted.
    held = [encoder.track((2, 2)) for _ in range(128)]
    for track in held[1::2]:
        encoder.release(track)
    encoder.memory.rows.reserve(4096)
    for cameras in counts:
        calls = Calls()
        patches = [calls.counting(kernel, "run", "launch") for kernel in KERNELS]
        patches += [
            calls.counting(TransferBuffer, "upload", "upload"),
            calls.counting(TransferBuffer, "download", "download"),
        ]
        patches += [calls.counting(DeviceEvent, "wait", "wait"), calls.counting(encoder, "submit", "batch")]
        patches.append(patch("stillskip.models.tower._CPU_ROWS", 10**9))  # only a CPU takes a batch in parts
        for each in patches:
            each.start()
        with calls:
            records = run(encoder, cameras, overlap=True)
        patch.stopall()
        assert all(sum(record.grid[0] for record in own) == 4 and own[0].repairs for own in records)
        assert all((batch["upload"], batch["download"]) == (1, 1) and batch["wait"] <= 2 for batch in calls.batches)
        assert calls.order.count("wait") == len(calls.batches)
        assert [label for label in calls.order if label in ("batch", "wait")][:3] == ["batch", "batch", "wait"]
        most.append(
            [len(calls.batches), *(max(batch[kind] for batch in calls.batches) for kind in ("torch", "launch"))]
        )
    assert most[0] == most[1], most


def check_records(model, device):
    ours, plain = (Encoder(Checkpoint(model), each, "float32") for each in (device, "cpu"))
    plain.runner = TorchRunner(plain.tower)
    for own, expected in zip(run(ours, 4, overlap=True), run(plain, 4, overlap=False), strict=True):
        assert [record.meta["index"] for record in own] == [record.meta["index"] for record in expected] != []
        assert all(relative_error(a.to_torch(), b.to_torch()) < 1e-4 for a, b in zip(own, expected, strict=True))
        assert all(relative_error(a.refill(), b.refill()) < 1e-2 for a, b in zip(own, expected, strict=True))


if __name__ == "__main__":
    check_calls_per_batch(sys.argv[1], "cpu")
    check_records(sys.argv[1], "cpu")
    print("the loop holds")
