"""The other side, as LLM engines do it: PyAV, every frame through transformers' tower, then EVS.

It gets the same decoder threads as ours, its fastest dtype, and the best batch size found here.
"""

import queue
import time
from collections import defaultdict
from typing import Any

import numpy as np
import torch
import transformers
from stillskip_kernels import compute_retention_mask

from stillskip.bench.measure import Meter, Result, product_rate, synchronise
from stillskip.config import Camera
from stillskip.health import CameraHealth
from stillskip.ingest import supervisor
from stillskip.ingest.feed import Feed
from stillskip.ingest.pull import pull
from stillskip.media import Event, Frame
from stillskip.metrics import Metrics
from stillskip.models import Checkpoint, Family
from stillskip.models.layers import Precision


def reference_rows(model: Any, family: Family, pixels: torch.Tensor) -> torch.Tensor:
    """transformers' own rows, `[steps, cells, width]`, for uint8 `[steps, frames, H, W, 3]`."""
    steps, frames, height, width, _ = pixels.shape
    mean, std = (torch.tensor(values, device=pixels.device) for values in (family.mean, family.std))
    video = ((pixels / 255 - mean) / std).to(model.dtype).permute(0, 1, 4, 2, 3)
    if family.name == "smolvlm":
        rows = model.model.connector(model.model.vision_model(pixel_values=video[:, 0]).last_hidden_state)
    elif family.name == "nemotron":
        features = model.vision_model(video.flatten(1, 2)).features
        rows = model.project_vision_features(features, height // family.patch, width // family.patch)
    else:
        merge, patch = family.merge, family.patch
        split = video.reshape(steps, frames, 3, height // family.cell, merge, patch, width // family.cell, merge, patch)
        patches = split.permute(0, 3, 6, 4, 7, 2, 1, 5, 8).reshape(-1, 3 * frames * patch**2)
        out = model.model.visual(
            patches, grid_thw=torch.tensor([[steps, height // patch, width // patch]], device=pixels.device)
        )
        rows = torch.cat([out.pooler_output, *(getattr(out, "deepstack_features", None) or [])], -1)
    return rows.reshape(steps, -1, family.width)


class _Steps:
    """A `Sink` that puts (camera, step) on a queue that all cameras share, and (camera, None) at the end."""

    def __init__(self, family: Family, camera: Camera, number: int, out: queue.Queue) -> None:
        self._family, self._camera, self._number, self._out = family, camera, number, out
        self.resample = family.resample
        self.frames, self._step = 0, list[np.ndarray]()

    def frame_size(self, width: int, height: int) -> tuple[int, int]:
        return self._family.frame_size(
            width, height, self._camera.steps * self._family.frames_per_step, self._camera.max_pixels
        )

    def put(self, frame: Frame) -> None:
        self.frames += 1
        self._add(frame.pixels)

    def _add(self, pixels: np.ndarray) -> None:
        self._step.append(pixels)
        if len(self._step) == self._family.frames_per_step:
            self._out.put((self._number, np.stack(self._step)))
            self._step = []

    def announce(self, event: Event) -> None:
        if event.data.get("final"):
            while self._step:
                self._add(self._step[-1])
            self._out.put((self._number, None))


class Baseline:
    def __init__(self, checkpoint: Checkpoint, family: Family, device: torch.device) -> None:
        self._family, self._device = family, device
        dtypes = [torch.bfloat16, torch.float16] if device.type == "cuda" else [torch.float32, torch.bfloat16]
        self.dtype = max(
            dtypes,
            key=lambda dtype: product_rate(Precision(device, dtype, dtype), 4096 if device.type == "cuda" else 512),
        )
        checkpoint.shards()
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self._model = transformers.AutoModelForImageTextToText.from_pretrained(
            checkpoint.folder, dtype=self.dtype, trust_remote_code=False
        )
        self._model.get_decoder().layers = torch.nn.ModuleList()
        self._model.to(device)
        # Weights are mapped lazily, and reading them from disk is start-up, not throughput.
        for parameter in self._model.parameters():
            parameter.data = parameter.data.clone()

    def _encode(self, steps: list[np.ndarray]) -> torch.Tensor:
        pixels = torch.from_numpy(np.stack(steps)).to(self._device, non_blocking=True)
        return reference_rows(self._model, self._family, pixels)

    def best_batch(self, size: tuple[int, int]) -> int:
        shape = (self._family.frames_per_step, size[1], size[0], 3)
        step = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        gpu, costs = self._device.type == "cuda", {}
        # A size's last timing counts, so the earlier ones warm it up.
        for batch in sorted((1, 4, 8, 16, 32) * 3) if gpu else (1, 1, 2, 4):
            with Meter(self._device) as meter:
                self._encode([step] * batch)
            costs[batch] = meter.seconds / batch
        return min(costs, key=lambda batch: costs[batch])

    def run(self, camera: Camera, batch_size: int, copies: int = 1) -> Result:
        metrics = Metrics()
        arrivals: queue.Queue[tuple[int, np.ndarray | None]] = queue.Queue(4 * batch_size)
        sinks = [_Steps(self._family, camera, n, arrivals) for n in range(copies)]
        healths = [CameraHealth(str(n), metrics) for n in range(copies)]
        clips: dict[int, list[torch.Tensor]] = defaultdict(list)
        stages, playing = {"encode": 0.0, "prune": 0.0}, copies
        with Meter(self._device) as meter:
            for sink, health in zip(sinks, healths, strict=True):
                supervisor.start(pull, Feed(camera, sink, health, gpu=self._device.index), sink.announce)
            while playing:
                batch: list[tuple[int, np.ndarray]] = []
                while playing and len(batch) < batch_size:
                    number, step = arrivals.get()
                    if step is None:
                        playing -= 1
                    else:
                        batch.append((number, step))
                started = time.perf_counter()
                for shape in dict.fromkeys(step.shape for _, step in batch):
                    alike = [(number, step) for number, step in batch if step.shape == shape]
                    for (number, _), rows in zip(alike, self._encode([step for _, step in alike]), strict=True):
                        clips[number].append(rows)
                synchronise(self._device)
                encoded = time.perf_counter()
                for clip in clips.values():
                    while len(clip) >= camera.steps or (clip and not playing):
                        self._prune(clip, camera)
                stages["encode"] += encoded - started
                stages["prune"] += time.perf_counter() - encoded
        decode = {"decode": sum(health.seconds["decode"] for health in healths)}
        return Result(meter.seconds, sum(sink.frames for sink in sinks), decode | stages, meter.peak_bytes)

    @staticmethod
    def _prune(waiting: list[torch.Tensor], camera: Camera) -> torch.Tensor:
        """Takes one clip off the front."""
        count = next(
            (n for n, rows in enumerate(waiting[: camera.steps]) if rows.shape != waiting[0].shape), camera.steps
        )
        rows = torch.stack(waiting[:count])
        del waiting[:count]
        return rows.flatten(0, 1)[compute_retention_mask(rows, (len(rows), 1, rows.shape[1]), 1, camera.ratio)].cpu()
