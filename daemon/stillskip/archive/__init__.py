"""Writes the archive, searches it, and answers questions about what is stored."""
