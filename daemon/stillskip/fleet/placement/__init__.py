"""The members of a fleet, which daemon runs which camera, and calls between them."""
