"""One small adapter for each engine: the body that it takes, and what its events mean."""
