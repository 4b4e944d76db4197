"""Decoding: packets to frames, whole or lazily, and without the corrupt ones."""
