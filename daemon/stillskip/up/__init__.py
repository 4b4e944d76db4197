"""`stillskip up`: everything on one machine, under one process that is also the console."""
