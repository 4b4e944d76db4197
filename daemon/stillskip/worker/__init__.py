"""`stillskip watch`: the process that runs watches, notifications and questions."""
