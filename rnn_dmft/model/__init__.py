"""The problem to solve: a model with its activation, target and learning rule."""
