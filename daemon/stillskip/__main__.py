"""`python -m stillskip`."""

from stillskip.cli import main

main()
