"""The parts of `benchmarks.real_data`."""
