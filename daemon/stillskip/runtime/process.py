"""Settings of a whole process. Only entry points make them."""

import contextlib
import ctypes
import gc
import os
import re
import resource
import signal
import sys
from collections.abc import Iterator

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8
_SET_PARENT_DEATH_SIGNAL = 1
_libc = ctypes.CDLL(None)
# Any other variable may be a camera's `password_env`, now or after a reload.
_INHERITED = re.compile(
    r"PATH|HOME|USER|LOGNAME|LANG|LANGUAGE|TERM|TZ|TMPDIR|CC|CXX|CPATH|LIBRARY_PATH|CREDENTIALS_DIRECTORY|NO_COLOR|PYTHON.*"
    r"|(LC|LD|XDG|SSL_CERT|GLIBC|MALLOC|CONDA|CUDA|NVIDIA|CUBLAS|TRITON|TORCH|TORCHINDUCTOR|PYTORCH|ATEN)_.*"
    r"|(OMP|GOMP|KMP|MKL|OPENBLAS|ONEDNN|DNNL)_.*"
)
_FOR_DOWNLOADS = re.compile(r"(HF|HUGGINGFACE|TRANSFORMERS)_.*|.*_CA_BUNDLE|(?i:(https?|all|no)_proxy)")


def _is_secret(name: str, value: str) -> bool:
    return bool(re.search(r"(TOKEN|KEY|SECRET|PASSWORD)$", name) or re.search(r"://[^/]*@", value))


def child_environment(downloads: bool = False) -> dict[str, str]:
    """What a child needs of ours, and no secret."""
    return {
        name: value
        for name, value in os.environ.items()
        if (_INHERITED.fullmatch(name) or (downloads and _FOR_DOWNLOADS.fullmatch(name)))
        and not _is_secret(name, value)
    }


def download_secrets() -> dict[str, str]:
    """The hub's token, and a proxy with a password."""
    return {
        name: value for name, value in os.environ.items() if _FOR_DOWNLOADS.fullmatch(name) and _is_secret(name, value)
    }


def allow_many_files() -> None:
    """Each camera has sockets, and in a daemon a lock."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def tune_process() -> None:
    """Call it before torch loads."""
    # By default OpenMP's idle threads spin for milliseconds. When a decoder takes one of their cores,
    # every operation then waits for it, and the tower runs up to ten times slower.
    os.environ.setdefault("GOMP_SPINCOUNT", "1500")
    # numpy's spin for a tenth of a second after it loads, in every process.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    # oneDNN keeps compiled code for every batch size that it has seen.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "512")
    with contextlib.suppress(AttributeError):  # not glibc
        # Large temporaries are then reused, not mapped and zeroed again every time.
        _libc.mallopt(_MMAP_THRESHOLD, 16 * 2**20)
        _libc.mallopt(_TRIM_THRESHOLD, 64 * 2**20)
        # By default every thread gets an arena, and each keeps its own high-water mark.
        _libc.mallopt(_ARENA_MAX, 1)


@contextlib.contextmanager
def loading_for_good() -> Iterator[None]:
    """Around a process's large imports. The collector would go through them again and again, then and ever after."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def release_memory() -> None:
    with contextlib.suppress(AttributeError):
        _libc.malloc_trim(0)


def bound(command: list[str]) -> list[str]:
    """`command`, made to be killed by the kernel when the thread that starts it ends, even if it is frozen then.

    A `preexec_fn` could deadlock in a process that has threads, so this file runs first, and then becomes `command`.
    """
    return [sys.executable, "-I", "-S", __file__, str(os.getpid()), *command]


if __name__ == "__main__":
    _libc.prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)
    if os.getppid() != int(sys.argv[1]):  # the parent has died already
        os._exit(1)
    os.execv(sys.argv[2], sys.argv[2:])
