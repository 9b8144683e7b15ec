"""The programs that are timed. bench/worker.py describes what they read and print."""
