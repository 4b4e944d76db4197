"""tests/gpu on four workers, and then alone the test that fills the card."""

import os
import re
import subprocess
import sys

from gpu_stages import REHEARSAL, emit

_OUTCOME = re.compile(r"(PASSED|FAILED|ERROR) (tests/gpu/\S+)")


def run(*arguments: str) -> int:
    """Each test's outcome is told when it comes, so that a run that is out of time still says how far it got."""
    command = [sys.executable, "-m", "pytest", "tests/gpu", "-v", "--tb=short", "-p", "no:cacheprovider", *arguments]
    variables = os.environ | {"STILLSKIP_REQUIRE_GPU": "1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=variables, text=True) as pytest:
        for line in pytest.stdout or ():
            if line.startswith("[gw") and (outcome := _OUTCOME.search(line)):
                emit(test=outcome[2], outcome=outcome[1].lower())
            elif not line.startswith("tests/gpu") and line.strip():
                sys.stderr.write(line)
    return pytest.returncode


if __name__ == "__main__":
    if REHEARSAL:
        sys.exit(run("-n1", "-m", "rehearsed"))
    sys.exit(run("-n4", "--dist=worksteal", "-m", "not alone") | run("-n1", "-m", "alone"))
