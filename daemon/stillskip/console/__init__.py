"""The console: the page, the HTTP API, and who may use them."""
