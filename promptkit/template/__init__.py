"""Messages to text whose every character has a known origin. Knows nothing of ids."""
