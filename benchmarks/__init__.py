"""Every published figure comes from a script here. Run them from the repository: python -m benchmarks.NAME"""
