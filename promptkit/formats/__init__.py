"""The only readers of model files: each gives a format-neutral description."""
