"""Runs the benchmark's parts in order, and yields their figures."""

import gc
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from stillskip.bench import scenes
from stillskip.bench.measure import Result, product_rate
from stillskip.bench.ours import run_ours
from stillskip.config import Camera, Config
from stillskip.device.allocator import release_memory
from stillskip.device.encoder import Encoder
from stillskip.errors import ConfigError, SourceError
from stillskip.ingest.pull import check_file
from stillskip.models import Checkpoint
from stillskip.models import precision as devices
from stillskip.records.codec import encode

Figures = dict[str, Any]
_STILL_S = 30
_CLIPS_PER_INPUT = 4


@dataclass(frozen=True)
class Options:
    files: Sequence[Path] = ()
    questions: Sequence[str] = ("Is there a person in this image?",)  # for each file in turn; the last repeats
    quality: bool = False
    answers: bool = False
    cameras: int = 0
    streams: int = 1
    random_weights: str | None = None
    baseline: bool = True
    dense_seconds: float = 0


def _side(result: Result, fps: float) -> Figures:
    return {
        "frames": result.frames,
        "frames_per_s": round(result.rate, 3),
        "cameras": round(result.rate / fps, 2),
        "ms_per_frame": {stage: round(1000 * seconds / result.frames, 2) for stage, seconds in result.stages.items()},
        "peak_mb": round(result.peak_bytes / 1e6),
    }


class Suite:
    def __init__(self, config: Config, options: Options, folder: Path) -> None:
        self._config, self._options, self._folder, settings = config, options, folder, config.settings
        self._batches: dict[Any, int] = {}  # the baseline's best, by frame size
        if options.quality and options.dense_seconds:
            raise ConfigError("--quality compares every step, so it cannot go with --dense-seconds")
        for path in options.files:
            if problem := check_file(self._camera(path)):
                raise SourceError(problem)
        device, model = devices.choose_device(settings.device), settings.model
        self._threads = settings.threads or devices.default_threads(device)
        torch.set_num_threads(self._threads)
        if options.random_weights:
            from stillskip.bench.random_models import MODEL_TYPES, write_random_checkpoint

            model = str(
                write_random_checkpoint(
                    folder / "model", MODEL_TYPES[options.random_weights], tiny=False, device=str(device)
                )
            )
        with torch.inference_mode():
            self._encoder = Encoder(
                Checkpoint(model, settings.revision), settings.device, settings.dtype, settings.cache_bytes
            )

    def _camera(self, path: Path, **changes: Any) -> Camera:
        return self._config.camera("bench", {"source": str(path)}, changes)

    def _run(self, path: Path, copies: int = 1, keep: bool = True, **changes: Any) -> Result:
        gc.collect()
        release_memory()
        return run_ours(self._encoder, self._threads, self._camera(path, **changes), copies, keep)

    def _inputs(self) -> dict[str, tuple[Path, str]]:
        files, questions = list(self._options.files), self._options.questions
        picture = scenes.first_frame(files[0]) if files else np.asarray(scenes.backdrop())
        still = scenes.write_video(
            self._folder / "still.mp4", scenes.noisy(itertools.repeat(picture, _STILL_S * scenes.RATE))
        )
        files = files or [scenes.write_video(self._folder / "garden.mp4", scenes.garden())]
        names = [path.name if [p.name for p in files].count(path.name) == 1 else str(path) for path in files]
        given = {
            name: (path, questions[min(n, len(questions) - 1)])
            for n, (name, path) in enumerate(zip(names, files, strict=True))
        }
        return {"still scene": (still, questions[0])} | given

    def figures(self) -> Iterator[Figures]:
        encoder, options = self._encoder, self._options
        # On a CPU, a larger result would be mapped afresh for every product, and the page faults timed with it.
        peak = product_rate(encoder.precision, 8192 if encoder.device.type == "cuda" else 1536)
        yield {
            "type": "machine",
            "device": devices.device_name(encoder.device),
            "threads": self._threads,
            "dtype": encoder.precision.name,
            "model": f"{options.random_weights} with random weights"
            if options.random_weights
            else encoder.checkpoint.name,
            "torch": torch.__version__,
            "streams": options.streams,
            "peak_gflops": round(peak / 1e9),
        }
        if options.cameras:
            yield from self._scaling()
            if not options.files:
                return
        inputs = self._inputs()
        if encoder.device.type == "cuda":  # the first run pays for kernels that only real frames use
            self._run(inputs["still scene"][0], options.streams)
        dense = {}
        # An input's sides run back to back, so that a machine whose speed drifts treats them alike.
        for name, (path, _) in inputs.items():
            ours = self._run(path, options.streams)
            if options.dense_seconds:
                path = scenes.opening(path, self._folder / "opening.mkv", options.dense_seconds)
            unpruned: dict[str, Any] = {"ratio": 0, "mode": "ratio"} if options.quality or options.answers else {}
            dense[name] = self._run(path, options.streams, reuse=False, **unpruned)
            figures = {"type": "throughput", "input": name, **self._throughput(ours, dense[name], peak)}
            yield figures | (self._against_baseline(path, ours) if options.baseline else {})
        if options.quality or options.answers:
            yield from self._quality(inputs, dense)

    def _throughput(self, ours: Result, dense: Result, peak: float) -> Figures:
        tower, fps = self._encoder.tower, self._config.settings.fps
        # On a GPU the stages overlap, so only the whole run's time says how fast the tower went.
        busy_s = dense.seconds if self._encoder.device.type == "cuda" else dense.stages["encode"]
        rate = dense.recomputed * tower.flops_per_cell(tower.grid(*ours.records[0].grid[1:])) / busy_s
        return {
            "frames": ours.frames,
            "recomputed": round(ours.recomputed / ours.cells, 4),
            "published_bytes": sum(len(value) for record in ours.records for value in encode(record).values()),
            "stillskip": _side(ours, fps),
            "no_reuse": _side(dense, fps),
            "over_no_reuse": round(ours.rate / dense.rate, 2),
            "tower_gflops": round(rate / 1e9),
            "share_of_peak": round(rate / peak, 2),
        }

    def _against_baseline(self, path: Path, ours: Result) -> Figures:
        from stillskip.bench.baseline import Baseline

        # Loaded anew for each input, so that its model never counts towards our peak memory.
        baseline = Baseline(self._encoder.checkpoint, self._encoder.family, self._encoder.device)
        size: Any = tuple(ours.records[0].meta["frame_size"])
        with torch.inference_mode():
            batch = self._batches[size] = self._batches.get(size) or baseline.best_batch(size)
            theirs = baseline.run(self._camera(path), batch, self._options.streams)
        setup = {"dtype": str(baseline.dtype).removeprefix("torch."), "batch": batch}
        return {
            "baseline": _side(theirs, self._config.settings.fps) | setup,
            "speedup": round(ours.rate / theirs.rate, 2),
        }

    def _quality(self, inputs: dict[str, tuple[Path, str]], dense: dict[str, Result]) -> Iterator[Figures]:
        from stillskip.bench.answers import answer_figures
        from stillskip.bench.quality import fidelity
        from stillskip.llm.local import LocalBackend
        from stillskip.records.frames import activity

        options, settings = self._options, self._config.settings
        backend = None if options.random_weights else LocalBackend(self._encoder.checkpoint, settings.device)
        if backend and options.answers:
            clips = []
            for name, (_, question) in list(inputs.items())[1:]:
                whole = [record for record in dense[name].records if record.grid[0] == settings.steps]
                clips += [(record, question) for record in sorted(whole, key=activity, reverse=True)[:_CLIPS_PER_INPUT]]
            yield from ({"type": "answers", **figures} for figures in answer_figures(backend, clips))
        for name, (path, question) in inputs.items() if options.quality else ():
            reused = self._run(path, ratio=0, mode="ratio").records
            yield {"type": "quality", "input": name, **fidelity(reused, dense[name].records, backend, question)}

    def _scaling(self) -> Iterator[Figures]:
        """A short 720p scene with movement, played by more and more cameras at once."""
        video = scenes.write_video(self._folder / "720p.mp4", scenes.garden(6, (1280, 720), ball_from_s=3))
        most, fewest = self._options.cameras, None
        self._run(video, keep=False)
        for count in sorted({n for n in (1, 3, 10, 30, most) if n <= most}):
            result = self._run(video, count, keep=False)
            fewest = fewest or result
            added = (result.peak_bytes - fewest.peak_bytes) / (count - 1) if count > 1 else None
            yield {
                "type": "cameras",
                "cameras": count,
                "ms_per_frame": round(1000 / result.rate, 2),
                "peak_mb": round(result.peak_bytes / 1e6),
                "mb_per_added_camera": added and round(added / 1e6),
            }


def run_suite(config: Config, options: Options) -> Iterator[Figures]:
    with tempfile.TemporaryDirectory(prefix="stillskip-bench-") as folder:
        yield from Suite(config, options, Path(folder)).figures()
