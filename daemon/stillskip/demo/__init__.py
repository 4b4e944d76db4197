"""`stillskip demo`, and the programs that it fetches."""
