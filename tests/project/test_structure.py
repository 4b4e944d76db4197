"""What keeps the source easy to find one's way in. The import contracts are in pyproject.toml."""

import ast
import re
import sys
import tomllib
from collections import Counter

import pytest
import yaml
from packaging.requirements import Requirement
from rig.basics import ROOT
from rig.product import cli
from stillskip import __version__
from stillskip.coord.keys import common_key, fleet_key, key

SOURCE = ROOT / "daemon/stillskip"
MODULES = sorted([*SOURCE.rglob("*.py"), *(ROOT / "kernels").rglob("*.py")])


def modules_with(pattern):
    return {str(path.relative_to(SOURCE)) for path in SOURCE.rglob("*.py") if re.search(pattern, path.read_text())}


def test_every_module_and_class_says_what_it_is():
    silent = [
        (path.name, getattr(node, "name", ""))
        for path in MODULES
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Module | ast.ClassDef) and not ast.get_docstring(node)
    ]
    assert (len(MODULES) > 100, silent) == (True, [])


def test_no_package_has_over_twenty_modules_side_by_side():
    sizes = Counter(path.parent for path in MODULES if not path.name.startswith("__"))
    assert {package: size for package, size in sizes.items() if size > 20} == {}


@pytest.mark.parametrize(
    ("pattern", "home"),
    [
        (r"[\"']stillskip:[\w{]", "coord/keys.py"),
        (r"threading\.excepthook|\bThread\(", "runtime/threads.py"),
        (r"web\.get\(\"/healthz", "runtime/health.py"),
        (r"\.blpop\(", "coord/rpc.py"),
        (r"'SET', \w+, \w+, 'PX'|nx=True", "coord/lease.py"),
    ],
)
def test_a_mechanism_has_one_home(pattern, home):
    assert modules_with(pattern) == {home}


def test_a_key_that_is_not_listed_cannot_be_made():
    assert key("gate", "scores:abc") == "stillskip:{gate}:scores:abc"
    for make, owner in ((key, "gate"), (fleet_key, "main"), (common_key, "incidents")):
        with pytest.raises(ValueError, match="is not listed"):
            make(owner, "unlisted")


def test_the_version_is_the_same_everywhere():
    assert cli("--version").stdout == f"stillskip {__version__}\n"
    assert re.findall(r"^## (\S+)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[0] == __version__
    assert yaml.safe_load((ROOT / "deploy/chart/Chart.yaml").read_text())["appVersion"] == __version__


def test_the_reader_loads_neither_the_logs_nor_the_settings():
    loaded = cli("-c", "import stillskip, sys; print(*sys.modules)", command=[sys.executable]).stdout.split()
    assert {"redis", "structlog", "pydantic", "torch"} & set(loaded) == {"redis"}


def test_ingest_names_at_most_half_of_the_packages_that_daemon_does():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]

    def packages(extra):
        for requirement in map(Requirement, extras[extra]):
            if requirement.name == "stillskip":
                yield from (name for inner in requirement.extras for name in packages(inner))
            elif requirement.name != "torch":
                yield requirement.name

    assert 0 < len(set(packages("ingest"))) <= len(set(packages("daemon"))) / 2
