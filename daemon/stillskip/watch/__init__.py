"""Watches: choosing the frames to score, and turning the scores into alerts."""
