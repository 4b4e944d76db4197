"""Language models behind one interface: in this process, or on an engine."""
