"""Scoring model files on labelled clips: metrics, calibration and the report."""
