"""The mean-field theory of an infinite network."""
