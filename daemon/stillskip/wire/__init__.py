"""How records are laid out in Redis. docs/records.md is the specification."""
