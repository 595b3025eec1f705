"""Choosing a scaler, metric, k and weighting by cross-validation."""
