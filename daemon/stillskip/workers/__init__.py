"""A released import path. The code is in `stillskip.llm`."""
