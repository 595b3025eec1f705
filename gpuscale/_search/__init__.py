"""Exact search: the fitted rows, the two kinds of request, and the one scan behind every screen."""
