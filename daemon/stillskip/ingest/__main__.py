from stillskip.ingest.process import serve
from stillskip.messages.child import run_child

run_child(serve)
