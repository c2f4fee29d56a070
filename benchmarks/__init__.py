"""raysweep timed beside the plain recipes. Run `python -m benchmarks --help`."""
