"""Benchmarks of hpsearch against other libraries. Run each as `python -m benchmarks.NAME`; see docs/benchmarks.md."""
