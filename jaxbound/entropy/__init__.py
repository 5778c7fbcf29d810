"""Estimators of differential entropy, in nats. `estimate` is the recommended one."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
