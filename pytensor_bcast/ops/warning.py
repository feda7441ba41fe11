"""The warning for broadcasting that is legal, but may not be meant."""


class StretchWarning(UserWarning):
    """Broadcasting that is legal but suspect, such as an unknown length that stretches.

    Examples
    --------
    >>> import warnings
    >>> import pytensor
    >>> import pytensor.tensor as pt
    >>> from pytensor_bcast import watch
    >>> x, y = pt.vectors("x", "y")
    >>> with watch("warn"):
    ...     f = pytensor.function([x, y], x * y)
    >>> with warnings.catch_warnings(record=True, action="always", category=StretchWarning) as seen:
    ...     f([2.0], [3.0, 4.0])
    array([6., 8.])
    >>> print(seen[0].message)
    `x` was stretched from length 1 to 2 on its axis 0, in mul...
    """
