"""Many models at once: searches, fits and sweeps."""
