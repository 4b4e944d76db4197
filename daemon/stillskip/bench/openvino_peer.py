"""A peer for CPUs: transformers' tower, converted by OpenVINO and quantised to static int8 by NNCF."""

import contextlib
import itertools
import sys
import warnings
from typing import Any

import av
import numpy as np
import torch

from stillskip.bench.baseline import describe_peer, load_model, reference_rows, tower_threads
from stillskip.bench.dense import DenseLoop
from stillskip.bench.peers import PeerLoad
from stillskip.errors import ModelError
from stillskip.models import Checkpoint, Family, family_of
from stillskip.pipeline.device.links import Links, SupervisorChannel
from stillskip.pipeline.device.process import wait_for_load
from stillskip.pipeline.messages.child import run_child

_CALIBRATION_STEPS, _FRAMES_APART = 16, 20


class _Tower(torch.nn.Module):
    """The vision tower and its projector as one module, for conversion."""

    def __init__(self, model: Any, family: Family) -> None:
        super().__init__()
        self.model, self._family = model, family

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        return reference_rows(self.model, self._family, pixels)


def _calibration_steps(load: PeerLoad, family: Family) -> list[np.ndarray]:
    with av.open(str(load.video)) as container:
        frames = itertools.islice(container.decode(video=0), 0, _CALIBRATION_STEPS * _FRAMES_APART, _FRAMES_APART)
        pictures = [frame.reformat(*load.size, "rgb24").to_ndarray() for frame in frames]
    return [np.stack([picture] * family.frames_per_step)[None] for picture in pictures]


def compiled_in_int8(module: torch.nn.Module, inputs: list[np.ndarray], threads: int, static: bool) -> Any:
    """For inputs of that one shape. A `static` one is calibrated on them. Otherwise only weights are stored in int8."""
    # Both packages send usage statistics unless this one is missing.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    with contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings(action="ignore"):
        import nncf
        import openvino

        nncf.disable_logging()
        converted = openvino.convert_model(module, example_input=torch.from_numpy(inputs[0]), input=[inputs[0].shape])
        if static:
            samples, kind = nncf.Dataset(inputs), nncf.ModelType.TRANSFORMER
            quantised = nncf.quantize(converted, samples, model_type=kind, subset_size=len(inputs))
        else:
            quantised = nncf.compress_weights(converted, mode=nncf.CompressWeightsMode.INT8_SYM)
        return openvino.compile_model(quantised, "CPU", {"INFERENCE_NUM_THREADS": threads, "ENABLE_CPU_PINNING": False})


def serve(supervisor: SupervisorChannel, descriptors: list[int]) -> None:
    load = wait_for_load(supervisor)
    assert isinstance(load, PeerLoad)
    checkpoint, cpu = Checkpoint(load.model, load.revision), torch.device("cpu")
    family = family_of(checkpoint)
    tower, steps = _Tower(load_model(checkpoint, cpu, torch.float32), family), _calibration_steps(load, family)
    try:
        with torch.no_grad():
            compiled = compiled_in_int8(tower, steps, tower_threads(load, cpu), static=True)
            exact = tower(torch.from_numpy(steps[-1]))
    except Exception as error:  # tracing and conversion raise whatever they trip over
        return supervisor.send(ModelError(f"OpenVINO cannot take this tower: {str(error).strip()[:200]}"))
    del tower

    def encode(pixels: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(compiled(pixels.numpy())[0])

    cosine = float(torch.cosine_similarity(encode(torch.from_numpy(steps[-1])), exact, dim=-1).mean())
    supervisor.send(model := describe_peer(checkpoint, cpu, "int8", batch=1, cosine=round(cosine, 3)))
    DenseLoop(Links(supervisor, *descriptors), encode, model, batch=1).run()


if __name__ == "__main__":
    run_child(serve)
