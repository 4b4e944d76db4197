"""The stored settings, and the members that share the cameras. docs/fleet.md gives the rules."""
