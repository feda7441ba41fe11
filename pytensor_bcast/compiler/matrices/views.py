"""Views and masks of the matrices that an array's last two axes hold."""

from pytensor_bcast.compiler.ir.arrays import Array, along
from pytensor_bcast.compiler.ir.scalars import Length
from pytensor_bcast.compiler.lower.builder import Builder


def turned(x: Array) -> Array:
    """Transpose each matrix."""
    return x.transposed([*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def as_column(x: Array) -> Array:
    return x.transposed([*range(x.ndim), None])


def as_row(x: Array) -> Array:
    return turned(as_column(x))


def without_last(x: Array, count: int = 1) -> Array:
    """Drop the last axes, which are read at 0."""
    return x.transposed(range(x.ndim - count))


def diagonal(x: Array) -> Array:
    """Return the diagonal of each square matrix."""
    return x.view(x.shape[:-1], [*map(along, range(x.ndim - 1)), along(x.ndim - 2)])


def corner(x: Array, rows: Length, columns: Length) -> Array:
    """Return the first rows and columns of each matrix."""
    return x.sliced(x.ndim - 2, 0, rows).sliced(x.ndim - 1, 0, columns)


def distinct(x: Array) -> Array:
    """Give the length 1 to the batch axes along which all matrices are the same."""
    batch = [n if axis in x.used_axes else 1 for axis, n in enumerate(x.shape[:-2])]
    return x._replace(shape=(*batch, *x.shape[-2:]))


def is_row_major(x: Array) -> bool:
    return x.at(*[0] * (x.ndim - 2)).is_contiguous()


def mask(b: Builder, comparison: str, shape: tuple[Length, ...]) -> Array:
    """Compare each element's row with its column: ">=" is true in the lower triangle."""
    rows, columns = as_column(b.iota(shape[-2])), b.iota(shape[-1])
    indices = [x.broadcast(shape[-2:]) for x in (rows, columns)]
    return b.map(comparison, indices, "bool").broadcast(shape)


def masked(b: Builder, comparison: str, x: Array, otherwise: Array | float = 0.0) -> Array:
    """Keep the elements where `mask` is true."""
    return b.map("switch", [mask(b, comparison, x.shape), x, otherwise], x.dtype)


def identity(b: Builder, like: Array) -> Array:
    return b.cast(mask(b, "==", like.shape), like.dtype)
