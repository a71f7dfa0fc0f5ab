"""Adapters for inference engines. Each module imports its engine, so import only the one you use."""
