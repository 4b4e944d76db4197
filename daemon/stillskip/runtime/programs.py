"""Finds a server program on PATH, or installs conda-forge's build of it in the user's cache. Needs no conda."""

import asyncio
import shutil
import sys
from contextlib import nullcontext
from pathlib import Path

from platformdirs import user_cache_path

from stillskip.errors import StillskipError
from stillskip.runtime.files import lock_file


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
    with lock_file(folder.with_suffix(".lock"), wait=True) or nullcontext():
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


def redis_command(socket: Path, folder: Path) -> list[str]:
    """For a private Redis, which has no port and makes no snapshots."""
    place = ["--unixsocket", str(socket), "--unixsocketperm", "700", "--dir", str(folder)]
    return [find_program("redis-server"), "--port", "0", "--save", "", *place]
