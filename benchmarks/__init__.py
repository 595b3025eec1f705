"""Timings of gpuscale beside its peers. Run `python -m benchmarks --help`."""
