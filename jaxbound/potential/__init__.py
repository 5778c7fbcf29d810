"""The bias-potential model Q = exp(−V) P / Z: densities, gradient flow and its theory."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
