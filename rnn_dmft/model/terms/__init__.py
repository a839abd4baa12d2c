"""Terms of the network equation. Each serves the network and both theories."""
