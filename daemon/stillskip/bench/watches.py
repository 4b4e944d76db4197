"""Watched cameras per machine, from video to alerts, beside transformers asking about every frame."""

import time
from typing import Any

import torch

from stillskip.bench.evaluation import scorer_for, watched
from stillskip.bench.player import Result
from stillskip.config import Settings, Watch
from stillskip.errors import ConfigError
from stillskip.llm import readings
from stillskip.llm.backends import Backends
from stillskip.llm.backends.local import LocalBackend
from stillskip.llm.backends.transformers_decoder import TransformersDecoder
from stillskip.models import Checkpoint
from stillskip.models.precision import choose_device, native_bfloat16
from stillskip.models.prompt import Prompter
from stillskip.records import Record, single_frame

_BASELINE_FRAMES = 4


class WatchBench:
    """The part of the benchmark that times a watch, ours and the baseline's."""

    def __init__(self, settings: Settings, checkpoint: Checkpoint, threads: int) -> None:
        self._backends, self._prompter = Backends(settings, threads=threads), Prompter(checkpoint)
        self._scorer, self._threads = scorer_for(settings), threads
        self._fps, device = settings.fps, choose_device(settings.device)
        dtype = "bfloat16" if native_bfloat16(device) else "float32"
        self._stock = TransformersDecoder(checkpoint, self._prompter.family, device, dtype)

    @torch.inference_mode()
    def _stock_seconds(self, frame: Record, question: str) -> float:
        """One plain pass, at its quickest."""
        times = []
        for _ in range(_BASELINE_FRAMES):
            started = time.perf_counter()
            self._stock.ends([[self._prompter.build([frame], question)]]).cpu()
            times.append(time.perf_counter() - started)
        return min(times)

    def beside_openvino(self, record: Record, question: str) -> dict[str, Any]:
        from stillskip.bench.openvino_llm import compare_passes

        backend = self._backends.for_record(frame := single_frame(record, 0))
        if not isinstance(backend, LocalBackend):
            raise ConfigError("--openvino with --watch compares the language model in this process, so give no engine")
        return compare_passes(backend, frame, question, self._threads)

    def figures(self, ours: Result, question: str, baseline_rate: float | None) -> dict[str, Any]:
        """Its records are unpruned, as the steps that a live watch gets are. Stages are timed in turn, on all cores."""
        whole = ours.records
        frame = single_frame(whole[0], 0)
        watch = Watch.model_validate({"question": question})
        readings.read(self._backends.for_record(frame), frame, self._scorer.criteria(watch).own_questions)  # start-up
        started = time.perf_counter()
        outcome = watched(self._backends, whole, {"bench": watch}, self._scorer)
        llm_s = time.perf_counter() - started
        rate = 1 / (1 / ours.rate + llm_s / sum(len(times) for record in whole for times in record.frame_times))
        figures: dict[str, Any] = {
            "question": question,
            "raised": sum(note["type"] == "raised" for note in outcome.alerts),
            "llm_s": round(llm_s, 2),
            "watched_cameras": round(rate / self._fps, 2),
        }
        if baseline_rate:
            theirs = 1 / (1 / baseline_rate + self._stock_seconds(frame, question) / len(frame.frame_times[0]))
            figures |= {"baseline_watched_cameras": round(theirs / self._fps, 3), "speedup": round(rate / theirs, 2)}
        return figures
