"""LLM back ends: one in this process, with its decoders, and one for vLLM servers."""

from stillskip.llm.backends.base import CUT_SHORT, Backend
from stillskip.llm.backends.routing import Backends
