"""Finds a server program on PATH, or installs conda-forge's build of it in the user's cache. Needs no conda."""

import asyncio
import fcntl
import shutil
import sys
from pathlib import Path

from platformdirs import user_cache_path

from stillskip.errors import StillskipError


async def _install(package: str, folder: Path) -> None:
    import rattler

    records = await rattler.solve(["conda-forge"], [package], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, folder, show_progress=False)


def find_program(name: str, package: str | None = None) -> str:
    """With `package`, such as `redis-server=7`, PATH is not consulted."""
    if package is None and (found := shutil.which(name)):
        return found
    package = package or name
    cache = user_cache_path("stillskip") / "programs"
    folder = cache / "".join(letter if letter.isalnum() else "-" for letter in package)
    cache.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "complete").exists():
            print(f"Fetching {package} from conda-forge", file=sys.stderr)
            try:
                asyncio.run(_install(package, folder))
            except Exception as error:  # rattler's errors share no base, and it may not be installed
                cause = (
                    "the daemon extra is not installed" if isinstance(error, ImportError) else str(error).split("\n")[0]
                )
                raise StillskipError(
                    f"{name} is not on PATH, and cannot be fetched from conda-forge: {cause}"
                ) from None
            (folder / "complete").touch()
    return str(folder / "bin" / name)
