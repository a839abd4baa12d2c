"""Quadrature, collocation, roots and loops. Nothing here knows of networks."""
