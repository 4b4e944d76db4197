"""Coverage: of every moment, whether a camera recorded it and whether a watch judged it."""
