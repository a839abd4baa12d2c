"""Mean-field theory and simulation of learning in chaotic recurrent networks."""

import lazy_loader

# The export list is __init__.pyi. Loading on first use keeps `rnn-dmft --help` quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # pyright: ignore
