"""Versions, imports, the two servers, the C compiler, NVDEC, and the card's rate of matrix products."""

import os
import platform
import sys
import traceback
from collections.abc import Callable
from importlib import import_module
from typing import Any

from gpu_stages import DEVICE, REHEARSAL, ROOM, emit, scratch


def versions() -> dict[str, Any]:
    found = {name: import_module(name).__version__ for name in ("torch", "triton", "transformers", "av", "numpy")}
    return found | {"python": platform.python_version(), "cores": len(os.sched_getaffinity(0)), "room": ROOM.exists()}


def imports() -> dict[str, Any]:
    processes = ["supervisor.daemon", "ingest.process", "device.graphs", "device.loop"]
    modules = [*(f"pipeline.{name}" for name in processes), "bench.suite", "llm.backends.transformers_decoder"]
    return {"modules": [import_module(f"stillskip.{name}").__name__ for name in modules]}


def servers() -> dict[str, Any]:
    from rig.servers import MediaMtx, Redis

    redis, mediamtx = Redis(scratch()), MediaMtx(scratch())
    figures = {"redis": redis.client.info()["redis_version"], "mediamtx": mediamtx.text().splitlines()[0]}
    redis.kill()
    mediamtx.kill()
    return figures


def compiler() -> dict[str, Any]:
    from stillskip.pipeline.ingest.compiled.library import library

    assert library(), "the change detector cannot be compiled"
    return {"compiled": True}


def card() -> dict[str, Any]:
    from stillskip.bench.measure import product_rate
    from stillskip.models import family_named, precision
    from stillskip.pipeline.ingest.nvdec import nvdec_problem

    device = precision.choose_device(DEVICE)
    chosen = precision.choose_precision(device, "auto", family_named("smolvlm"), "bfloat16")
    return {
        "name": precision.device_name(device),
        "free_gb": round(precision.free_memory(device) / 1e9, 1),
        "dtype": chosen.name,
        "product_tflops": round(product_rate(chosen, 256 if REHEARSAL else 8192) / 1e12, 3),
        "nvdec_problem": nvdec_problem(0),
    }


def passes(check: Callable[[], dict[str, Any]]) -> bool:
    try:
        emit(check=check.__name__, **check())
    except Exception as error:  # the other checks still have something to say
        traceback.print_exc()
        emit(check=check.__name__, error=f"{type(error).__name__}: {error}")
        return False
    return True


if __name__ == "__main__":
    failed = [check for check in (versions, card, imports, servers, compiler) if not passes(check)]
    sys.exit(bool(failed))
