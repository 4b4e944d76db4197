"""`stillskip bench`: both sides on the same frames, threads and device, in one run."""
