import warnings

import pytensor

# PyTensor looks for a BLAS library once, and warns if it finds none.
with warnings.catch_warnings():
    warnings.simplefilter("ignore", UserWarning)
    pytensor.config.blas__ldflags  # noqa: B018
