"""The stored cameras and watches, and the members that share them. docs/fleet.md gives the rules."""
