"""Collects steps into clips and prunes them, on whatever device the rows are."""
