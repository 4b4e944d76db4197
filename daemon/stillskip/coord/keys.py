"""Every key that stillskip has in Redis. A key that is not listed here cannot be made.

Braces make a Cluster keep the keys of one camera, fleet or subject on one node, so that one script can use them.
`NAME:*` stands for a family of keys. No camera's name has a colon, so the three kinds cannot collide.
"""

CAMERAS = "stillskip:cameras"
"""The set of all cameras' names."""

ALONE = "-"
"""In place of a fleet's name, for processes that are in none."""

CAMERA_KEYS = {
    "clips": "stream of records",
    "events": "stream of online, offline and gap events",
    "glimpses": "stream of early frames",
    "pictures": "stream of JPEGs",
    "sizes": "list: each record's id, bytes and time of writing",
    "picture_sizes": "list: the same for pictures",
    "state": "hash: the publisher's cursor, its count of early frames, and the streams' bounds",
    "owner": "lease of the daemon that publishes it",
    "alerts": "stream of alerts and notices",
    "captions": "stream of captions",
    "scores:*": "stream of one question's scores",
    "lapses": "stream: the times when a watch was off, or could not watch",
    "states": "hash: each watch's registration, state and backlogs, and each dispatcher's position",
    "noted": "sorted set: the keys of recent alerts, so that none is written twice",
    "watchers": "membership: the workers that have tasks on it",
    "watcher_deadlines": "their deadlines",
    "webhook:*": "lease of the dispatcher for one watch and sink",
    "archivers": "lease that all archivers share. While it lasts, the daemon keeps pictures",
    "archiving:*": "lease on its part of one archive",
}
FLEET_KEYS = {
    "documents": "hash: the stored settings",
    "log": "stream: which documents were written",
    "changes": "stream: the console's audit log",
    "members": "membership: daemons, workers and archivers",
    "deadlines": "their deadlines",
    "figures": "hash: their statistics",
    "state": "hash: the versions of the membership and of the plan",
    "plan": "hash: each daemon's cameras",
    "turn": "lease of the daemon that makes the next plan",
    "inbox:*": "list: RPC messages for one process",
}
COMMON_KEYS = {
    "incidents": {
        "entries": "hash: incidents by id",
        "index": "sorted set: by camera, state and watch",
        "changed": "sorted set: by time of change",
        "media": "hash: pictures, clips and scenes",
        "sizes": "list: their sizes, oldest first",
        "chores": "sorted set: sentences and clips to make, by when each is due",
        "task:*": "lease on one of those",
        "video_orders": "stream: what daemons are to keep of their cameras' own video",
        "videos": "hash: what there is of each incident's video, and the bytes of all",
        "video_parts": "hash: those videos, in parts",
        "video_writes": "sorted set: the videos, by their last write",
        "links:*": "hash: the digests of the links that open one incident",
    },
    "health": {
        "monitor:*": "lease of the process that monitors one set of watches",
        "deputy:*": "lease of a process on another machine, which also tells when Redis is away",
        "state:*": "hash: each camera's troubles, and what each sink has been told",
    },
    "archives": {"known": "set: the archives that have been made"},
    "questions": {"servers:*": "membership: those of a role that answer requests", "deadlines:*": "their deadlines"},
}


def _listed(part: str, listing: dict[str, str]) -> str:
    family, colon, _ = part.partition(":")
    if (f"{family}:*" if colon else part) not in listing:
        raise ValueError(f"{part[:80]!r} is not listed in {__name__}")
    return part


def key(camera: str, part: str) -> str:
    return f"stillskip:{{{camera}}}:{_listed(part, CAMERA_KEYS)}"


def fleet_key(fleet: str, part: str) -> str:
    return f"stillskip:{{fleet:{fleet}}}:{_listed(part, FLEET_KEYS)}"


def common_key(subject: str, part: str) -> str:
    return f"stillskip:{{all:{subject}}}:{_listed(part, COMMON_KEYS[subject])}"
