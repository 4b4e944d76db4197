"""The labelled clips and stills, split by scene. Nothing may be tuned on the part that is kept aside."""

import csv
import re
import tomllib
from pathlib import Path

import tomli_w

from rig.basics import shared

_ASIDE = """
    person-e9e297 person-e00f56 person-a0a745 vehicle-903d08 fire-4b38f1 person-943571 person-feedee person-cdc4f4
    animal-a1ec84 animal-3e2899 animal-a0945c animal-8ac068 animal-069481 fire-36ab5e fire-8d5011 fire-85dae4
    fire-16c924 fire-25ea61 fire-493f98 fire-a836ce fire-1c8a28 fire-5970a4 down-2675bb down-33b31d down-b16157
    down-2f22bc down-1741e0 fight-fa0044-0.3 fight-b58350-0.3 fight-87b350 fight-9d19bd fight-baea35 fight-ec0a33
    helmet-cf52ce helmet-a1b935 helmet-76c473 helmet-82fcc2 parcel-4c4bec
    shop-front motorway-fire scuffle-pool-hall passage-walkers heron-infrared street-crossing london-blackfriars
    highway-far mall-corridor leaves-on-lens
"""
ASIDE = frozenset(_ASIDE.split())


def _is_in(part, file):
    return (Path(file).stem in ASIDE) == (part == "aside")


def still_rows(part):
    """The lines of `stills.csv`, with whole paths. `part` is "aside" or "tuning"."""
    path = Path(shared("labelled/stills.csv"))
    with path.open(newline="") as file:
        rows = [row for row in csv.DictReader(file) if _is_in(part, row["file"])]
    return [row | {"file": str(path.parent / row["file"])} for row in rows]


def write_stills(path, rows):
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return path


def write_clips(path, part, questions=None):
    """`questions` takes the place of the watches' own, by their names."""
    source = Path(shared("labelled/labels.toml"))
    text = source.read_text()
    labels = tomllib.loads(text)
    for clip, table in zip(labels["clip"], text.split("[[clip]]")[1:], strict=True):
        heights = "".join(re.findall(r"# Height share: (.*)", table))
        clip["heights"] = {name: float(share) for name, share in re.findall(r"(\w+) ([\d.]+)", heights)}
        clip["file"] = str(source.parent / clip["file"])
    labels["clip"] = [clip for clip in labels["clip"] if _is_in(part, clip["file"])]
    for watch in labels["watch"]:
        watch["question"] = (questions or {}).get(watch["name"], watch["question"])
    path.write_text(tomli_w.dumps(labels))
    return path


WITHOUT_RECIPES = {
    "person": "Is there a human in this image?",
    "vehicle": "Is there a motor vehicle in this image?",
    "animal": "Is there a creature in this image?",
    "fire": "Is there smoke in this image?",
    "down": "Is there a person lying on the floor in this image?",
    "fight": "Is there a brawl in this image?",
    "parcel": "Is there a package in this image?",
    "helmet": "Is there a helmet in this image?",
}


def write_stills_without_recipes(path, part):
    """With plain forms that are no preset's, as a question about anything else would be."""
    rows = [row for row in still_rows(part) if row["category"] in WITHOUT_RECIPES]
    watches = [{"name": name, "question": text, "looks_for": text} for name, text in WITHOUT_RECIPES.items()]
    stills = [{"file": row["file"], "answers": {row["category"]: row["answer"] == "yes"}} for row in rows]
    path.write_text(tomli_w.dumps({"watch": watches, "still": stills}))
    return path
