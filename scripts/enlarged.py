"""Whether a second, enlarged look at a small subject would pay: `enlarged.py STILLS.csv`.

The file is one for `stillskip eval`, with a `box` for each subject. Each small one is cut out around that box, which is
the best that a change detector could do. Each still whose answer is no is cut at a seeded place, as if something had
moved there.
"""

import csv
import json
import random
import sys
import tempfile
from pathlib import Path

from PIL import Image
from stillskip.bench.evaluation import Evaluation
from stillskip.bench.labels import read_labels
from stillskip.config import load

SMALL, SIDE = 0.2, 1 / 3  # shares of the picture


def enlarged(row: dict[str, str], path: Path, chance: random.Random) -> None:
    left, top, right, bottom = map(float, row["box"].split() or [chance.random(), chance.random()] * 2)
    x, y = (min(1 - SIDE, max(0, middle - SIDE / 2)) for middle in ((left + right) / 2, (top + bottom) / 2))
    with Image.open(row["file"]) as picture:
        width, height = picture.size
        picture.crop((x * width, y * height, (x + SIDE) * width, (y + SIDE) * height)).save(path)


def total(rows: list[dict[str, str]], path: Path) -> dict[str, int]:
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    config = load(None, {})
    *_, figures = Evaluation(read_labels(path, config), config).run()
    return {key: figures[key] for key in ("events", "found", "empty_pairs", "false_alarms")}


def main() -> None:
    source, chance = Path(sys.argv[1]).resolve(), random.Random(0)
    with source.open(newline="") as file:
        rows = [row | {"file": str(source.parent / row["file"])} for row in csv.DictReader(file)]
    rows = [row for row in rows if row["answer"] == "no" or (row["box"] and float(row["height_share"]) < SMALL)]
    with tempfile.TemporaryDirectory() as folder:
        crops = [row | {"file": f"{folder}/{number}.png"} for number, row in enumerate(rows)]
        for row, crop in zip(rows, crops, strict=True):
            enlarged(row, Path(crop["file"]), chance)
        for name, own in (("whole", rows), ("enlarged", crops)):
            print(json.dumps({"look": name} | total(own, Path(folder, "stills.csv"))), flush=True)


if __name__ == "__main__":
    main()
