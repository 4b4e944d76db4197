"""The entry point of the device process."""

from stillskip.pipeline.device.process import serve
from stillskip.pipeline.messages.child import run_child

run_child(serve)
