"""Incident video: a buffer of each watched camera's packets, and the MP4 that is made of them after a raise."""
