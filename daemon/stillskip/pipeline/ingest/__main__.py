"""The entry point of an ingest process."""

from stillskip.pipeline.ingest.process import serve
from stillskip.pipeline.messages.child import run_child

run_child(serve)
