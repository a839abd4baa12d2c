"""Activations. Each gives the function itself and its Gaussian kernel."""
