"""Change detection in numpy: the detector, the background model and image stabilisation."""
