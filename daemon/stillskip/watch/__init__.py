"""The worker process: scores records against standing questions, and raises alerts."""
