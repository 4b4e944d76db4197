"""How processes work together through Redis: the connection, the keys, leases, membership, assignment and RPC."""

from stillskip.coord.assignment import ranked
from stillskip.coord.connection import REDIS_BACKOFF, Command, Connection, script
from stillskip.coord.keys import ALONE, CAMERAS, common_key, fleet_key, key
from stillskip.coord.lease import LEASE_LUA, Lease, LeaseHeld
from stillskip.coord.membership import MEMBERSHIP_LUA, Membership, parse_members
