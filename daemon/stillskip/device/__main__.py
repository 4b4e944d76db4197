from stillskip.device.process import serve
from stillskip.messages.child import run_child

run_child(serve)
