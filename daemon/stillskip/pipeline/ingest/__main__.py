"""The entry point of an ingest process."""

from stillskip.runtime.process import loading_for_good

with loading_for_good():
    from stillskip.pipeline.ingest.process import serve
    from stillskip.pipeline.messages.child import run_child

run_child(serve)
