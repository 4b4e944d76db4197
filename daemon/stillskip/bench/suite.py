"""Runs the benchmark's parts in order, and yields their figures."""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import av
import torch

from stillskip.bench import scenes
from stillskip.bench.inputs import HD, STILL, STILL_S, Input, make_inputs
from stillskip.bench.measure import product_rate
from stillskip.bench.peers import PeerLoad, PeerLoaded
from stillskip.bench.player import Player, Result
from stillskip.bench.watches import WatchBench
from stillskip.config import Camera, Config
from stillskip.errors import ConfigError, SourceError
from stillskip.models import Checkpoint, precision
from stillskip.models.calibration import load_tower
from stillskip.models.layers import Precision
from stillskip.pipeline.ingest.sources.file import check_file
from stillskip.pipeline.supervisor.ingest_pool import default_processes
from stillskip.pipeline.supervisor.processes import load_request
from stillskip.records.codec import encode

Figures = dict[str, Any]
_CLIPS_PER_INPUT = 4
_LAZY_LOOPS = 10  # lazy decoding takes a few seconds to come to rest, so it is timed on a longer video


@dataclass(frozen=True)
class Options:
    """Which parts of the benchmark to run, and on what."""

    files: Sequence[Path] = ()
    live: Sequence[str] = ()  # URLs
    live_seconds: float = 60
    questions: Sequence[str] = ("Is there a person in this image?",)  # for each file in turn; the last repeats
    quality: bool = False
    answers: bool = False
    cameras: int = 0
    streams: int = 1
    random_weights: str | None = None
    baseline: bool = True
    dense_seconds: float = 0
    hd: bool = True
    openvino: bool = False
    watch: bool = False


def _check(config: Config, options: Options) -> None:
    if options.quality and options.dense_seconds:
        raise ConfigError("--quality compares every step, so it cannot go with --dense-seconds")
    if options.watch and options.random_weights:
        raise ConfigError("--watch needs real weights: which steps are asked about depends on the answers")
    if options.openvino and not (find_spec("openvino") and find_spec("nncf")):
        raise ConfigError("--openvino needs the extra stillskip[openvino]: pip install '.[openvino]'")
    if options.openvino and precision.choose_device(config.settings.device).type != "cpu":
        raise ConfigError("--openvino is a peer on a CPU; add --device cpu")
    for source in options.live:
        if config.camera("bench", {"source": source}).kind == "whip":
            raise ConfigError("a whip camera publishes to the daemon, so its load is in stillskip status")
    if options.live and (options.quality or options.answers or options.openvino):
        raise ConfigError("--quality, --answers and --openvino play a video several times, so they need files")
    for path in options.files:
        if problem := check_file(config.camera("bench", {"source": str(path)})):
            raise SourceError(problem)


def pyav_cpu_s(path: Path) -> float:
    """To decode every frame on one thread, and do nothing with it."""
    started = time.thread_time()
    with av.open(path) as container:
        container.streams.video[0].codec_context.thread_count = 1
        for _ in container.decode(video=0):
            pass
    return time.thread_time() - started


class Suite:
    """One run of the benchmark."""

    def __init__(self, config: Config, options: Options, folder: Path, stack: ExitStack) -> None:
        _check(config, options)
        self._config, self._options, self._folder, settings = config, options, folder, config.settings
        self._device = precision.choose_device(settings.device)
        self._load = replace(load_request(settings), pack_files=True)  # as live cameras are
        if options.random_weights:
            from stillskip.bench.random_models import MODEL_TYPES, write_random_checkpoint

            model = write_random_checkpoint(
                folder / "model", MODEL_TYPES[options.random_weights], False, str(self._device)
            )
            self._load = replace(self._load, model=str(model))
            torch.cuda.empty_cache()
        self._stack, self._ours = stack, stack.enter_context(Player(settings, self._load))
        self._checkpoint, self._family = Checkpoint(self._load.model, settings.revision), self._ours.model.family
        without_weights = Precision(torch.device("meta"), torch.float32, torch.float32)
        self._shapes = load_tower(self._checkpoint, self._family, without_weights)
        self._watching: WatchBench | None = None
        self._peers: dict[tuple[str, tuple[int, int]], Player] = {}

    def _camera(self, path: Path | str, **changes: Any) -> Camera:
        config = replace(self._config, overrides=self._config.overrides | changes)
        return config.camera("bench", {"source": str(path)})

    def _side(self, result: Result) -> Figures:
        steps = result.frames / self._family.frames_per_step
        return {
            "frames": result.frames,
            "frames_per_s": round(result.rate, 3),
            "steps_per_s": round(steps / result.seconds, 3),
            "cameras": round(result.rate / self._config.settings.fps, 2),
            "cpu_s_per_step": {role: round(seconds / steps, 6) for role, seconds in result.cpu_s.items()},
            "device_s_per_step": round(result.device_s / steps, 6),
            "ms_per_frame": {stage: round(1000 * spent / result.frames, 2) for stage, spent in result.stages.items()},
            "peak_mb": round(result.peak_bytes / 1e6),
            "published_bytes": sum(len(value) for record in result.records for value in encode(record).values()),
        }

    def _gain(self, ours: Result, theirs: Result) -> Figures:
        """A GPU outruns the decoders that both sides share, so there the device's own time is what tells them apart."""
        by_device = (theirs.device_s / theirs.frames) / (ours.device_s / ours.frames)
        main = by_device if self._device.type == "cuda" else ours.rate / theirs.rate
        return {"main_ratio": round(main, 2), "device_speedup": round(by_device, 2)}

    def figures(self) -> Iterator[Figures]:
        model, options, settings = self._ours.model, self._options, self._config.settings
        torch.set_num_threads(model.threads)
        chosen = precision.choose_precision(self._device, settings.dtype, self._family, self._checkpoint.dtype)
        # On a CPU, a larger result would be mapped afresh for every product, and the page faults timed with it.
        peak = product_rate(chosen, 8192 if self._device.type == "cuda" else 1536)
        yield {
            "type": "machine",
            "device": precision.device_name(self._device),
            "threads": model.threads,
            "ingest_processes": settings.ingest_processes or default_processes(),
            "dtype": model.precision,
            "model": f"{options.random_weights} with random weights" if options.random_weights else model.model,
            "torch": torch.__version__,
            "streams": options.streams,
            "main_ratio_of": "device_s_per_step" if self._device.type == "cuda" else "frames_per_s",
            "peak_gflops": round(peak / 1e9),
        }
        if options.cameras:
            yield from self._scaling()
        yield from map(self._live, options.live)
        if (options.cameras or options.live) and not options.files:
            return
        inputs = make_inputs(self._folder, list(options.files), list(options.questions), options.hd)
        if self._device.type == "cuda":  # the first run pays for kernels and memory that only real frames use
            self._ours.play(self._camera(inputs[0].path), options.streams)
        dense: dict[Input, Result] = {}
        # An input's sides run back to back, so that a machine whose speed drifts treats them alike.
        for each in inputs:
            figures, dense[each] = self._throughput(each, peak)
            yield figures
            if each.name == HD:
                yield self._lazy(each, figures)
        if options.quality or options.answers:
            yield from self._quality({each: result for each, result in dense.items() if each.name != HD})

    def _live(self, source: str) -> Figures:
        """It cannot be played again, so there are no other sides."""
        options = self._options
        camera = self._camera(source, **({"ratio": 0} if options.watch else {}))
        ours = self._ours.play(camera, options.streams, live_s=options.live_seconds)
        figures: Figures = {
            "type": "live",
            "input": camera.shown_source,
            "frames": ours.frames,
            "recomputed": round(ours.recomputed / ours.cells, 4),
            "load": round(ours.seconds / options.live_seconds, 4),
            "stillskip": self._side(ours),
        }
        return figures | ({"watch": self._watched(options.questions[0], ours, None)} if options.watch else {})

    def _throughput(self, video: Input, peak: float) -> tuple[Figures, Result]:
        options, path = self._options, video.path
        ours = self._ours.play(self._camera(path, **({"ratio": 0} if options.watch else {})), options.streams)
        if options.dense_seconds:
            path = scenes.opening(path, self._folder / "opening.mkv", options.dense_seconds)
        unpruned: dict[str, Any] = {"ratio": 0, "mode": "ratio"} if options.quality or options.answers else {}
        dense = self._ours.play(self._camera(path, reuse=False, decode="all", **unpruned), options.streams)
        flops = dense.recomputed * self._shapes.flops_per_cell(self._shapes.grid(*ours.records[0].grid[1:]))
        own = self._side(ours)
        figures: Figures = {
            "type": "throughput",
            "input": video.name,
            "frames": ours.frames,
            "recomputed": round(ours.recomputed / ours.cells, 4),
            "published_bytes": own["published_bytes"],
            "stillskip": own,
            "no_reuse": self._side(dense),
            "over_no_reuse": round(ours.rate / dense.rate, 2),
            "tower_gflops": round(flops / dense.stages["encode"] / 1e9),
            "share_of_peak": round(flops / dense.stages["encode"] / peak, 2),
        }
        if video.name == HD and self._device.type == "cuda":
            figures["no_nvdec"] = self._side(self._ours.play(self._camera(video.path, nvdec=False), options.streams))
        width, height = ours.records[0].meta["frame_size"]
        for name, module, ratio, wanted in (
            ("baseline", "stillskip.bench.baseline", "speedup", options.baseline),
            ("openvino", "stillskip.bench.openvino_peer", "over_openvino", options.openvino),
        ):
            if wanted:
                figures[name], theirs = self._peer(module, path, (width, height))
                figures[ratio] = round(ours.rate / theirs.rate, 2)
                figures |= self._gain(ours, theirs) if name == "baseline" else {}
        if options.watch:
            figures["watch"] = self._watched(video.question, ours, figures.get("baseline", {}).get("frames_per_s"))
        if self._watching and options.openvino:
            figures["llm"] = self._watching.beside_openvino(ours.records[0], video.question)
        return figures, dense

    def _watched(self, question: str, ours: Result, baseline_rate: float | None) -> Figures:
        self._watching = self._watching or WatchBench(self._config.settings, self._checkpoint, self._ours.model.threads)
        return self._watching.figures(ours, question, baseline_rate)

    def _peer(self, module: str, path: Path, size: tuple[int, int]) -> tuple[Figures, Result]:
        if (module, size) not in self._peers:
            load = PeerLoad(**asdict(self._load), size=size, video=(self._options.files or [path])[0])
            self._peers[module, size] = self._stack.enter_context(Player(self._config.settings, load, module))
        peer = self._peers[module, size]
        assert isinstance(peer.model, PeerLoaded)
        setup: Figures = {"dtype": peer.model.precision, "batch": peer.model.batch}
        if peer.model.cosine is not None:
            setup["cosine"] = peer.model.cosine
        result = peer.play(self._camera(path, decode="all"), self._options.streams)
        return self._side(result) | setup, result

    def _lazy(self, video: Input, decoding_all: Figures) -> Figures:
        longer = scenes.looped(video.path, self._folder / "longer.mp4", _LAZY_LOOPS)
        lazy = self._ours.play(self._camera(longer, decode="lazy"), self._options.streams)
        pyav = pyav_cpu_s(video.path) / STILL_S
        cores = {role: spent / (STILL_S * _LAZY_LOOPS * self._options.streams) for role, spent in lazy.cpu_s.items()}
        figures = {
            "type": "lazy",
            "input": video.name,
            "stillskip": self._side(lazy),
            "over_all": round(lazy.rate / decoding_all["stillskip"]["frames_per_s"], 2),
            "pyav_cores": round(pyav, 4),
            "ingest_over_pyav": round(cores["ingest"] / pyav, 3),
            "daemon_over_pyav": round(sum(cores.values()) / pyav, 3),
        }
        if "baseline" in decoding_all:
            figures["speedup"] = round(lazy.rate / decoding_all["baseline"]["frames_per_s"], 2)
        return figures

    def _quality(self, dense: dict[Input, Result]) -> Iterator[Figures]:
        from stillskip.bench.answers import answer_figures
        from stillskip.bench.quality import fidelity
        from stillskip.llm.backends.local import LocalBackend
        from stillskip.records.frames import activity

        options, settings = self._options, self._config.settings
        backend = None if options.random_weights else LocalBackend(self._checkpoint, settings.device, "float32")
        if backend and options.answers:
            clips = []
            for video in (video for video in dense if video.name != STILL):
                whole = [record for record in dense[video].records if record.grid[0] == settings.steps]
                busiest = sorted(whole, key=activity, reverse=True)[:_CLIPS_PER_INPUT]
                clips += [(record, video.question) for record in busiest]
            yield from ({"type": "answers", **figures} for figures in answer_figures(backend, clips))
        for video in dense if options.quality else ():
            reused = self._ours.play(self._camera(video.path, ratio=0, mode="ratio")).records
            figures = fidelity(reused, dense[video].records, backend, video.question)
            yield {"type": "quality", "input": video.name, **figures}

    def _scaling(self) -> Iterator[Figures]:
        """A short 720p scene with movement, played by more and more cameras at once."""
        camera = self._camera(
            scenes.write_video(self._folder / "720p.mp4", scenes.garden(6, (1280, 720), ball_from_s=3))
        )
        most, fewest = self._options.cameras, None
        self._ours.play(camera, keep=False)
        for count in sorted({n for n in (1, 3, 10, 30, most) if n <= most}):
            self._ours.prepare(most)  # so that no process counts as a camera's memory
            result = self._ours.play(camera, count, keep=False)
            fewest = fewest or result
            added = (result.peak_bytes - fewest.peak_bytes) / (count - 1) if count > 1 else None
            yield {
                "type": "cameras",
                "cameras": count,
                "ms_per_frame": round(1000 / result.rate, 2),
                "peak_mb": round(result.peak_bytes / 1e6),
                "mb_per_added_camera": added and round(added / 1e6),
                "ingest_process_mb": round(result.ingest_bytes / 1e6),
            }


def run_suite(config: Config, options: Options) -> Iterator[Figures]:
    with tempfile.TemporaryDirectory(prefix="stillskip-bench-") as folder, ExitStack() as stack:
        yield from Suite(config, options, Path(folder), stack).figures()
