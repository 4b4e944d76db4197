"""Timestamps: which frames are sampled, when each was captured, and where a stream has gaps."""
