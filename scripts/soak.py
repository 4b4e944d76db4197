"""make soak: seeded faults, judged by frame numbers that are burnt into the cameras' pictures.

The model is tiny, so that the time goes into everything around it. A full disk needs root.
"""

import argparse
import contextlib
import json
import tempfile
from pathlib import Path

from rig.fleet import FleetSoak
from rig.soak import Soak
from stillskip.bench.random_models import write_random_checkpoint

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--fleet", action="store_true", help="three daemons, which take cameras over")
    parser.add_argument("--keep", type=Path, help="a new folder for the logs and Redis's data")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folder = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model = write_random_checkpoint(folder / "model", "smolvlm", True, side=128)
        verdict = (
            (FleetSoak if options.fleet else Soak)(folder, str(model), options.seed, stack)
            .run(options.faults)
            .verdict()
        )
    print(json.dumps(verdict, indent=1))
    raise SystemExit(bool(verdict["complaints"]))
