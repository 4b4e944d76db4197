"""`stillskip demo`."""
