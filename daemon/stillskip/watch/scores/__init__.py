"""From a watch's settings and the model's readings to its score for each step."""
