"""The entry point of the device process."""

from stillskip.runtime.process import loading_for_good

with loading_for_good():
    from stillskip.pipeline.device.process import serve
    from stillskip.pipeline.messages.child import run_child

run_child(serve)
