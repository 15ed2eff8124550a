"""Maximum likelihood for PyMC models, set beside the posterior."""

import lazy_loader

from ppmle.fitting.fit import fit as fit

# The public names are in __init__.pyi. Each is imported at its first use, except the fit itself.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
