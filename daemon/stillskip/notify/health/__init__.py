"""Tells people when a watch cannot watch. Any role can run it, so it does not depend on the part that has failed."""
