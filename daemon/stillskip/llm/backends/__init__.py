"""LLM back ends: one in this process, with its decoders, and one for vLLM servers."""
