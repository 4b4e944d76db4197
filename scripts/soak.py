"""make soak: seeded faults, and an oracle that believes only what the cameras really showed.

By default it judges from camera to Redis, by frame numbers that are burnt into the pictures. With --alerts it judges
from camera to sink, by scripted visits. The models are tiny, so that the time goes into everything around them. A full
disk needs root.
"""

import argparse
import contextlib
import json
import tempfile
from pathlib import Path

from rig.alert_soak import FleetAlertSoak, UpSoak
from rig.archiving import write_search_model
from rig.fleet import FleetSoak
from rig.soak import Soak
from stillskip.bench.random_models import write_random_checkpoint

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, help="by default 1000, or 500 with --alerts")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--alerts", action="store_true", help="all of up, with edits, workers and sinks")
    parser.add_argument("--fleet", action="store_true", help="several processes of each role, which take work over")
    parser.add_argument("--plant", action="store_true", help="with --alerts: miss one visit, for the oracle to find")
    parser.add_argument("--keep", type=Path, help="a new folder for the logs and Redis's data")
    options = parser.parse_args()
    with contextlib.ExitStack() as stack:
        folder = options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model = str(write_random_checkpoint(folder / "model", "smolvlm", True, side=128))
        if options.alerts:
            search_model = write_search_model(folder / "search")
            soak = (FleetAlertSoak if options.fleet else UpSoak)(folder, model, search_model, options.seed, stack)
        else:
            soak = (FleetSoak if options.fleet else Soak)(folder, model, options.seed, stack)
        soak.run(options.faults or (500 if options.alerts else 1000))
        if options.plant:
            soak.plant_miss()
        verdict = soak.verdict()
    print(json.dumps(verdict, indent=1))
    raise SystemExit(bool(verdict["complaints"]))
