#!/usr/bin/env bash
# make test-lowest: the tests, on the lowest versions that pyproject.toml allows. torch is as in constraints.txt.
set -euo pipefail
cd "$(dirname "$0")/.."
python3 -m venv .venv-lowest
.venv/bin/python - >.venv-lowest/lowest.txt <<'PYTHON'
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
for group in (project["dependencies"], *project["optional-dependencies"].values()):
    for wanted in map(Requirement, group):
        for bound in wanted.specifier:
            if bound.operator == ">=" and wanted.name != "torch":
                print(f"{wanted.name}=={bound.version}")
PYTHON
.venv-lowest/bin/pip install --quiet --constraint constraints.txt --constraint .venv-lowest/lowest.txt --editable '.[dev]'
make test BIN=.venv-lowest/bin ARGS="$*"
