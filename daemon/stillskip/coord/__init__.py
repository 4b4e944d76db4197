"""How processes work together through Redis: the connection, the keys, leases, membership, assignment and RPC."""
