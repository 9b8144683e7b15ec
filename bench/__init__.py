"""The benchmarks, which `make bench` builds and runs. docs/performance.md has their method."""
