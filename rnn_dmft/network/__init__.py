"""Finite networks, integrated with diffrax."""
