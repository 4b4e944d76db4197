"""Packs what an offline x86-64 GPU machine lacks for gpu_check.py into one file: wheels, two servers, and footage."""

import argparse
import json
import lzma
import platform
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from importlib.metadata import version
from pathlib import Path

from gpu_check import KIT, ROOT
from gpu_stages import ROOM
from stillskip.runtime.programs import find_program

LIMIT_BYTES = 64 * 2**20  # together with the repository
PLATFORMS = ["manylinux2014_x86_64", *(f"manylinux_2_{minor}_x86_64" for minor in range(17, 36))]


def add_wheels(site: Path, python: str) -> dict[str, str]:
    """Unpacked, since xz then does far better than their own compression. Returns their versions."""
    names = tomllib.loads(Path(__file__).with_name("gpu_packages.toml").read_text())["packed"]
    versions = {name: version(name) for name in names}
    command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--only-binary=:all:"]
    command += ["--target", str(site), "--python-version", python, *(f"--platform={each}" for each in PLATFORMS)]
    done = subprocess.run([*command, *map("==".join, versions.items())], capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"cannot fetch the wheels for Python {python}:\n{done.stderr[-2000:]}")
    shutil.rmtree(site / "bin", ignore_errors=True)
    return versions


def add_servers(folder: Path) -> None:
    """conda-forge's builds, which need few of the system's libraries."""
    folder.mkdir()
    subprocess.run(["strip", "-o", folder / "redis-server", find_program("redis-server", "redis-server")], check=True)
    shutil.copy(find_program("mediamtx", "mediamtx"), folder)


def pack(folder: Path, target: Path, preset: int) -> None:
    filters = [{"id": lzma.FILTER_X86}, {"id": lzma.FILTER_LZMA2, "preset": preset}]
    files = sorted((path for path in folder.rglob("*") if path.is_file()), key=lambda path: (path.suffix, path.name))
    with lzma.open(target, "w", filters=filters) as packed, tarfile.open(fileobj=packed, mode="w|") as archive:
        for path in files:  # like beside like
            archive.add(path, str(path.relative_to(folder)))


def repository_bytes() -> int:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    paths = [ROOT / name for name in subprocess.check_output(command, cwd=ROOT, text=True).split("\0")]
    return sum(path.stat().st_size for path in paths if path.is_file())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="3.12", help="the GPU machine's version")
    parser.add_argument("--out", type=Path, default=KIT)
    parser.add_argument("--quick", action="store_true", help="for a rehearsal: hardly compressed, and of any size")
    options = parser.parse_args()
    if platform.machine() != "x86_64":
        sys.exit("the kit holds this machine's servers, so it must be made on x86-64")
    options.out.parent.mkdir(parents=True, exist_ok=True)
    options.out.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as temporary:
        folder, packed = Path(temporary, "kit"), Path(temporary, "kit.tar.xz")
        versions = add_wheels(folder / "site", options.python)
        add_servers(folder / "bin")
        if ROOM.exists():
            (folder / "footage").mkdir()
            shutil.copyfile(ROOM, folder / "footage" / ROOM.name)
        else:
            print(f"{ROOM} is missing, so the stages will play a drawn scene", file=sys.stderr)
        (folder / "kit.json").write_text(json.dumps({"python": options.python, "packages": versions}))
        pack(folder, packed, 0 if options.quick else 9)
        size = packed.stat().st_size + repository_bytes()
        summary = f"{size / 2**20:.1f} MiB with the repository, of at most {LIMIT_BYTES // 2**20}"
        if size > LIMIT_BYTES and not options.quick:
            sys.exit(f"the kit is too large: {summary}")
        shutil.move(packed, options.out)
    print(f"{options.out}: {summary}")


if __name__ == "__main__":
    main()
