"""search.py MOMENTS FOLDER: makes an archive of that many moments if there is none, and then times searches in it.

Run it twice: memory is that of the second run. The vectors lie in clusters, by camera and by what happens.
Those of the words are far from all of them, as a real model's are.
"""

import json
import resource
import statistics
import sys
import time
from pathlib import Path

import numpy as np
from stillskip.archive.retention import index_moments
from stillskip.archive.search import search
from stillskip.config import load
from stillskip.coord.connection import Connection
from stillskip.fleet.store.config_store import ConfigStore
from stillskip.fleet.store.masks import Masks
from stillskip.records.archive.tables import Archive

WIDTH, CAMERAS, KINDS, BATCH = 768, 100, 1000, 10_000
count, folder = int(sys.argv[1]), Path(sys.argv[2])


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def directions(seed, number):
    return unit(np.random.default_rng(seed).standard_normal((number, WIDTH), np.float32))


(common, gap), cameras, kinds = directions(0, 2), directions(1, CAMERAS), directions(2, KINDS)


def batch(first):
    numbers = np.arange(first, first + BATCH)
    what = np.random.default_rng(first).integers(KINDS, size=BATCH)
    return numbers, unit(
        common + 0.7 * cameras[numbers % CAMERAS] + 0.4 * kinds[what] + 0.3 * directions(first + 3, BATCH)
    )


if not folder.exists():
    archive = Archive(folder, "none")
    for numbers, vectors in map(batch, range(0, count, BATCH)):
        pairs = zip(numbers.tolist(), vectors.astype(np.float16), strict=True)
        rows = [
            {"camera": f"cam{n % CAMERAS}", "segment": 0, "time_ns": n * 10**10, "file": "", "vector": v}
            for n, v in pairs
        ]
        archive.add("moments", rows)
    index_moments(archive)
    sys.exit()

archive, words, times_s, scores = Archive(folder), unit(2 * gap + kinds[:20]), {"all": [], "one_camera": []}, []
masks = Masks(ConfigStore(config := load(), Connection(config.settings.redis_url())))  # none, and Redis is never asked
for vector in words:
    for name, among in (("one_camera", ["cam7"]), ("all", [])):
        started = time.perf_counter()
        found = search(archive, masks, vector, among)
        times_s[name].append(time.perf_counter() - started)
    scores.append(found[0].score)
peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
best = np.max([(batch(first)[1] @ words.T).max(0) for first in range(0, count, BATCH)], 0)
figures = {name: [round(f(each), 3) for f in (statistics.median, max)] for name, each in times_s.items()}
print(
    json.dumps(
        {"median_and_most_s": figures, "peak_mb": peak_mb, "exact_best_first": int((best - scores < 3e-4).sum())}
    )
)
