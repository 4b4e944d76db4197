"""Lets one process at a time write a part of an archive: one camera's segments, or what all cameras share."""

from contextlib import AbstractContextManager

from stillskip.coord import Connection, Lease, key
from stillskip.records.archive import archive_name

SHARED_PARTS = "-tidying"  # no camera has this name
_LEASE_S = 20


def locked(connection: Connection, location: str, subject: str, wait_s: float = 0) -> AbstractContextManager[Lease]:
    return Lease(connection, key(subject, f"archiving:{archive_name(location)}"), _LEASE_S).held(wait_s)
