"""dying_archiver.py SEED: archives what Redis holds, in processes that are killed at seeded points until one ends.

Each is killed before one of its writes, or a moment into it. It prints how many were.
"""

import itertools
import os
import random
import signal
import sys
import threading

import redis
import transformers.models.siglip.modeling_siglip  # noqa: F401 (once, for all the forks)
from stillskip.archive import segmenter
from stillskip.archive.archiver import Archiver
from stillskip.cli.common import configure
from stillskip.records.archive.files import Files
from stillskip.records.archive.tables import Archive
from stillskip.runtime.service import Service


def archive(fatal_write, delay_s):
    writes = itertools.count()

    def doomed(write):
        def call(*arguments, **options):
            if next(writes) == fatal_write:
                threading.Timer(delay_s, os.kill, (os.getpid(), signal.SIGKILL)).start()
            return write(*arguments, **options)

        return call

    Files.write, Files.remove, Archive.add, Archive.delete = map(
        doomed, (Files.write, Files.remove, Archive.add, Archive.delete)
    )
    segmenter._MAX_RECORDS = 2
    Archiver(Service(), configure(None, {}, quiet=True), lambda note: None, replay=True).replay(captions=False)


chance, client = random.Random(int(sys.argv[1])), redis.Redis.from_url(os.environ["STILLSKIP_REDIS"])
for kills in itertools.count():
    fate = chance.randrange(9), chance.choice([0, chance.random() / 100])
    if (child := os.fork()) == 0:
        archive(*fate)
        os._exit(0)
    if (code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])) != -signal.SIGKILL:
        print(kills)
        sys.exit(code)
    for lock in client.keys("*archiving:*"):  # as its time would
        client.delete(lock)
