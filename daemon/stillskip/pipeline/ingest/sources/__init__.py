"""Sources: each reads one kind of camera, once, until it ends or fails. `config/sources.py` registers them."""
