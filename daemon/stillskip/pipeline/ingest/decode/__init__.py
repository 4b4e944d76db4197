"""Decoding: packets to frames, in software, lazily, or with NVDEC."""
