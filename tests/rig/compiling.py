"""python -m rig.compiling CARD: compiles the kernels as a card would launch them, and prints what each needs."""

import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import torch
import triton
from stillskip_kernels import triton_attention, triton_evs, triton_gather, triton_rows
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from rig.kernel_checks import HEADS

# Compute capability, and the shared memory that a block may have.
CARDS = {
    "T4": (75, 65_536),
    "A100": (80, 166_912),
    "A10": (86, 101_376),
    "L4": (89, 101_376),
    "H100": (90, 232_448),
    "B200": (100, 232_448),
    "RTX 5090": (120, 101_376),
}


def stack_bytes(cubin):
    """Per thread. Any means that registers have spilled."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    return int(re.search(r"STACK:(\d+)", usage)[1])


def launch_all(capability):
    dtype = torch.bfloat16 if capability >= 80 else torch.float16
    rows, addresses = torch.zeros(64, 16384, dtype=dtype), torch.zeros(64, dtype=torch.int64)
    triton_evs.pair_distances(rows, addresses, addresses, 16, torch.zeros(64))
    for scatter in (True, False):
        triton_rows.copy_rows(addresses, rows, 16, scatter)
    if capability < 80:  # the tower runs in plain torch there
        return
    tiles, patches = torch.zeros(1, 3, dtype=torch.int64), torch.zeros(64, 6, dtype=torch.int32)
    triton_gather.gather_rows(addresses[:1], patches[:, 5], torch.zeros(64, 1152, dtype=dtype))
    for heads, dim, rotary, windowed in HEADS.values():
        qkv, angles = torch.zeros(64, 3, heads, dim, dtype=dtype), torch.zeros(64, dim) if rotary else None
        triton_attention.cached_attention(qkv, tiles, patches, angles, 0, windowed)


def main(capability, max_shared_bytes):
    target, run = GPUTarget("cuda", capability, 32), JITFunction.run
    driver = {"get_current_device": lambda: 0, "get_current_stream": lambda _: 0, "get_current_target": lambda: target}
    triton.runtime.driver.set_active(SimpleNamespace(**driver))

    def compile_only(kernel, *arguments, **options):
        compiled = run(kernel, *arguments, **options | {"warmup": True})
        assert f".target sm_{capability}" in compiled.asm["ptx"]
        figures = {"kernel": kernel.fn.__name__, "shared_bytes": compiled.metadata.shared}
        figures |= {"most_shared_bytes": max_shared_bytes, "stack_bytes": stack_bytes(compiled.asm["cubin"])}
        print(json.dumps(figures | {"tensor_cores": bool(re.search(r"mma[._]", compiled.asm["ptx"]))}))

    JITFunction.run = compile_only
    launch_all(capability)


if __name__ == "__main__":
    main(*CARDS[sys.argv[1]])
