"""Turns `--device` and `--dtype` into a precision for this machine.

The choice follows the CPU's instruction sets, not a timing, so that it is the same at every start
and the same video keeps its hashes.
"""

import os
from pathlib import Path

import psutil
import torch
from stillskip_kernels import int8, x86
from stillskip_kernels.build import BuildError

from stillskip.errors import ConfigError, DeviceFailed, DeviceMissing
from stillskip.models import Family
from stillskip.models.layers import Precision
from stillskip.runtime import log
from stillskip.runtime.machine import available_memory, cpu_info, usable_cores

_DRIVER = Path("/dev/nvidiactl")


def _cuda_problem() -> str | None:
    """Why torch cannot use any GPU."""
    if torch.cuda.is_available():
        return None
    try:
        torch.cuda.init()
    except (AssertionError, RuntimeError) as error:  # the first is from a torch without CUDA
        return str(error).strip().splitlines()[0][:200]
    return "torch finds no CUDA device"


def _expects_gpu() -> bool:
    """NVIDIA's driver is loaded, and its cards were not hidden on purpose."""
    return _DRIVER.exists() and os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")


def choose_device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device("cpu")
    problem, index = _cuda_problem(), int(name.partition(":")[2] or 0)
    if problem and name == "auto":
        if _expects_gpu():
            log.warning("this machine has an NVIDIA driver, but CUDA cannot be used; running on the CPU", cause=problem)
        return torch.device("cpu")
    if problem:  # a driver may yet load, and so is worth a restart
        raise (DeviceFailed if torch.version.cuda else DeviceMissing)(f"device {name}: CUDA cannot be used: {problem}")
    if index >= torch.cuda.device_count():
        raise DeviceMissing(f"device {name}: torch finds {torch.cuda.device_count()} CUDA devices; use auto or cpu")
    return torch.device("cuda", index)


def native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return bool({"avx512_bf16", "amx_bf16", "bf16"} & set((cpu_info("flags") or cpu_info("Features")).split()))


def choose_precision(device: torch.device, name: str, family: Family, stored: str) -> Precision:
    """`stored` is the checkpoint's own dtype."""
    can_int8 = device.type == "cpu" and int8.available()
    bfloat16 = native_bfloat16(device)
    if name == "auto":
        if device.type == "cuda":
            name = "bfloat16" if bfloat16 and stored != "float16" else "float16"
        elif can_int8 and family.int8_checked and "amx_bf16" not in cpu_info("flags"):
            name = "int8"
        else:
            name = "bfloat16" if bfloat16 else "float32"
    if name != "int8":
        return Precision(device, getattr(torch, name), getattr(torch, name))
    if not can_int8:
        raise ConfigError("dtype int8 needs device cpu on an x86 processor with AVX2; use auto")
    return _int8_precision(device, bfloat16)


def _int8_precision(device: torch.device, bfloat16: bool) -> Precision:
    flags = set(cpu_info("flags").split())
    if "avx512f" in flags and torch.backends.cpu.get_cpu_capability() != "AVX512":  # held down by ATEN_CPU_CAPABILITY
        flags, bfloat16 = flags & set(x86.AVX2.features), False
    # Our AVX2 kernels use neither AVX-VNNI nor bfloat16, so where a CPU has those, torch's kernels do better.
    usable = (x86.AVX512,) if bfloat16 else (x86.AVX512, x86.AVX2)
    target = next((target for target in usable if flags.issuperset(target.features)), None)
    if target is None or not _compile_kernels(target):
        return Precision(device, torch.float32, torch.bfloat16 if bfloat16 else torch.float16, int8.OneDnnKernel())
    kernel: int8.Kernel = x86.CompiledKernel(target)
    if target is x86.AVX2 and "avx_vnni" in flags:
        kernel = int8.OneDnnKernel()
    return Precision(device, torch.float32, torch.float16, kernel, target)


def _compile_kernels(target: x86.Target) -> bool:
    try:
        x86.library(target)
    except BuildError as error:
        log.warning("with a C compiler, the tower would be faster", error=str(error))
        return False
    return True


def row_dtype(name: str, stored: str) -> torch.dtype:
    """Rows go out in the dtype that was asked for, or else in the half width nearest the checkpoint's."""
    if name in ("auto", "int8"):
        name = "float16" if stored == "float16" else "bfloat16"
    return getattr(torch, name)


def default_threads(device: torch.device) -> int:
    """Leaves a quarter of the cores to the decoders. A GPU needs only one thread to feed it."""
    if device.type == "cuda":
        return 1
    usable = usable_cores()
    cores = min(usable, psutil.cpu_count(logical=False) or usable)
    return cores - cores // 4


def free_memory(device: torch.device) -> int:
    return torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else available_memory()


def used_memory(device: torch.device) -> int:
    return torch.cuda.memory_reserved(device) if device.type == "cuda" else psutil.Process().memory_info().rss


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else cpu_info("model name") or "CPU"
