"""python consumer.py [REDIS_URL [IDLE_SECONDS]]: reads every camera as one member of a consumer group."""

import sys

from stillskip import Reader

url = sys.argv[1] if len(sys.argv) > 1 else "redis://localhost:6379"
idle_s = float(sys.argv[2]) if len(sys.argv) > 2 else None

with Reader(url, on_problem=lambda problem: print("lost:", problem)) as reader:
    group = reader.group("example")
    for record in group.records(idle_s):
        if record.still:
            print(record.camera, record.seq, "looks like", record.same_as)
        else:
            # record.rows is [tokens, width], and record.positions each row's step, row and column.
            dense = record.refill()
            print(record.camera, record.seq, f"{record.tokens} of {record.total} tokens", dense.shape)
        group.ack(record)
