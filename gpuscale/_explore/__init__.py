"""Seeing what scaling does to a data set."""
