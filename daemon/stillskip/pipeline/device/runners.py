"""Chooses what takes batches through the tower: Triton kernels in CUDA graphs, or plain torch."""

import torch
from stillskip_kernels.dispatch import describe_failure, triton_problem, wants_triton

from stillskip.models.tower import AnyTower, Tower
from stillskip.pipeline.device.batch import Runner, TorchRunner, WholeStepRunner
from stillskip.runtime import log

_LEAST_CAPABILITY = 8  # before Ampere, Triton compiles our attention without tensor cores, and torch's is the faster


def choose_runner(tower: AnyTower) -> Runner:
    if not isinstance(tower, Tower):
        return WholeStepRunner(tower)
    device = tower.precision.device
    if not wants_triton(device) or tower.precision.int8:
        return TorchRunner(tower)
    if device.type == "cuda" and torch.cuda.get_device_capability(device)[0] < _LEAST_CAPABILITY:
        return TorchRunner(tower)
    if (problem := triton_problem(device)) is None:
        from stillskip.pipeline.device.graphs import GraphRunner

        try:
            return GraphRunner(tower)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # such as a kernel that needs more shared memory than the card has
            problem = describe_failure(error)
    log.warning(
        "Triton cannot run, so the tower runs in plain torch, which is slower; "
        "it needs Triton, a C compiler and Python's headers",
        cause=problem,
    )
    return TorchRunner(tower)
