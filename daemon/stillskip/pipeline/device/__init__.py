"""The device process, the only one with torch: it runs the tower on the cells that changed, and prunes clips."""
