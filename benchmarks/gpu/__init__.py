"""Timings on a GPU. `ci/gpu` runs them, and the tests run them at toy sizes so that they keep working."""
