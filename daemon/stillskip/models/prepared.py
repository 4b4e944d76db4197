"""Keeps quantised and calibrated weights on disk, and maps them into memory, where all processes share them.

They lie among the hub's assets, since that is the folder that every way of running us keeps between starts.
"""

import contextlib
import os
import tempfile
import time
import zipfile
from collections.abc import Callable
from pathlib import Path

import stillskip_kernels
import torch
from blake3 import blake3
from huggingface_hub import cached_assets_path
from stillskip_kernels.int8 import Packed

from stillskip.models.checkpoint import Checkpoint
from stillskip.runtime import log, release_memory

Packs = dict[str, Packed]  # by the name of their layer

_UNUSED_S = 30 * 86400
_MOST_BYTES = 4 * 2**30
_NOT_KEPT = "quantised weights cannot be kept, so every start makes them again"
_CODE = Path(stillskip_kernels.__file__).parent, Path(__file__).parent


def _key(checkpoint: Checkpoint, code: list[Path], settings: object) -> str:
    """A folder's `revision` reads only parts of its weights, so their times count as well."""
    stamps = [(path.name, path.stat().st_mtime_ns) for path in sorted(checkpoint.folder.glob("*.safetensors"))]
    weights = checkpoint.revision, stamps if checkpoint.local else None
    digest = blake3(repr([weights, settings, torch.__version__, torch.backends.cpu.get_cpu_capability()]).encode())
    for path in sorted(path for folder in code for path in folder.rglob("*") if path.suffix in (".py", ".c", ".h")):
        digest.update(path.read_bytes())
    return digest.hexdigest(12)


def _read(path: Path) -> Packs | None:
    """None if it is missing or damaged. torch checks no sums, and a wrong byte would mean wrong tokens in silence."""
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                return None
        packs: Packs = torch.load(path, mmap=True, weights_only=True)
    except Exception:  # each library lets through whatever a damaged header trips
        return None
    with contextlib.suppress(OSError):  # the folder may be read-only
        os.utime(path)
    return packs


def _write(path: Path, packs: Packs) -> None:
    with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".draft") as draft:
        torch.save(packs, draft)
        draft.flush()
        os.chmod(draft.name, 0o644)
        path.unlink(missing_ok=True)
        with contextlib.suppress(FileExistsError):  # another process was as quick
            os.link(draft.name, path)


def _tidy(folder: Path, newest: Path) -> None:
    """Removes what has not been used for long, and the longest unused of what is too much."""
    held = newest.stat().st_size
    with contextlib.suppress(FileNotFoundError):  # another process is at it
        for path in sorted(set(folder.iterdir()) - {newest}, key=lambda path: -path.stat().st_mtime):
            held += path.stat().st_size
            if held > _MOST_BYTES or time.time() - path.stat().st_mtime > _UNUSED_S:
                path.unlink()


def prepared(
    part: str, checkpoint: Checkpoint, settings: object, make: Callable[[], Packs], code: Path | None = None
) -> Packs:
    """What `make` gives, or gave at an earlier start.

    It may depend on the checkpoint, on `settings`, and on the source of the kernels, of this package and of `code`.
    """
    name = f"{part}-{_key(checkpoint, [*_CODE, *([code] if code else [])], settings)}.pt"
    try:
        path = cached_assets_path("stillskip", "prepared", "int8") / name
    except OSError as error:
        log.warning(_NOT_KEPT, error=str(error))
        return make()
    if (packs := _read(path)) is not None:
        return packs
    packs = make()
    try:
        _write(path, packs)
        _tidy(path.parent, path)
    except (OSError, RuntimeError) as error:  # the second is torch's, for a full disk
        log.warning(_NOT_KEPT, error=str(error))
    packs = _read(path) or packs
    release_memory()
    return packs
