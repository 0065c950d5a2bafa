"""The parts of benchmark.py and benchmark_planner.py."""
