"""The change detector, the background model and the scaler in C.

Each header is a port of the numpy module of the same name, which is its reference and explains the method. The
constants come from those modules. Change a rule in both places: `tests/pipeline/ingest/test_compiled.py` compares them.
"""
