"""Watches on live cameras: the newest video first, and then whatever was missed."""
