"""Where alerts are delivered."""
