"""How a watch learns from the marks that people give it."""
