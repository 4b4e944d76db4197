"""A plug-in for vLLM's encoder cache that reads records from Redis, so that a request need only name them."""
