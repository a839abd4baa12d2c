"""The two-time equations, solved block by block."""
