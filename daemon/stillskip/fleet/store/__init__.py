"""The store of settings: cameras, watches, masks and users, replicated through Redis and to disk."""
