"""Earlier releases, taken from git history and run with this environment's dependencies."""

import subprocess
import sys
from pathlib import Path

from rig.basics import ROOT, need

RELEASES = ["7256581", "47889a6"]


class Release:
    def __init__(self, commit, folder):
        self.root = Path(folder)
        self.root.mkdir(parents=True, exist_ok=True)
        archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
        need(archive.returncode == 0, f"commit {commit} in the git history")
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=self.root, check=True)
        self.python = ["env", f"PYTHONPATH={self.root / 'daemon'}:{self.root / 'kernels'}", sys.executable]
        self.command = [*self.python, "-m", "stillskip"]
        where = subprocess.check_output([*self.python, "-c", "import stillskip; print(stillskip.__file__)"], text=True)
        assert Path(where.strip()).is_relative_to(self.root)

    def manual(self):
        pages = [self.root / "README.md", self.root / "systemd/README.md", *self.root.glob("docs/*.md")]
        return "\n".join(page.read_text() for page in pages)


def within(old, new):
    """`new` may have more keys, at any depth."""
    if isinstance(old, dict):
        return isinstance(new, dict) and all(key in new and within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return isinstance(new, list) and len(old) == len(new) and all(map(within, old, new))
    return old == new
