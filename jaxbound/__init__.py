"""Error floors for autoencoders, entropy in high dimension and the bias-potential model."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
