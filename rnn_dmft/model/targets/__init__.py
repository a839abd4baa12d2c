"""Targets. Each gives its value and says where a solver must take care."""
