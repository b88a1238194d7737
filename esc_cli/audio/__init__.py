"""Decoding, resampling, trimming and windowing: the one way in for all sound."""
