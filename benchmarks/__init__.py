"""Timings and accuracy studies. Run `python -m benchmarks --help`."""
