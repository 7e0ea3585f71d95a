"""The ranges of a transfer, as the C library takes them."""

import operator
from array import array
from typing import Any

from .errors import InvalidArgumentError, OutOfRangeError

_RANGE_BYTES = 24
# Python converts an unsigned long much faster than an unsigned long long.
_UINT64 = "L" if array("L").itemsize == 8 else "Q"
_FORM = "give each range as three integers: local offset, remote offset and length"


def pack_ranges(ranges: Any) -> tuple[bytes, int]:
    """Returns an array of rdmad_range, and its length."""
    packed = _pack_array(ranges) if _is_integer_array(ranges) else _pack_rows(ranges)
    return packed, len(packed) // _RANGE_BYTES


def _is_integer_array(ranges: Any) -> bool:
    """Only a caller that has an array needs NumPy, so it is never imported."""
    return getattr(getattr(ranges, "dtype", None), "kind", None) in ("i", "u")


def _pack_array(ranges: Any) -> bytes:
    if ranges.ndim != 2 or ranges.shape[1] != 3:
        raise InvalidArgumentError(f"the ranges have the shape {ranges.shape}, not (n, 3); {_FORM}")
    if ranges.dtype.kind == "i" and ranges.size and ranges.min() < 0:
        return _pack_rows(ranges.tolist())  # It says which range is at fault.
    packed: bytes = ranges.astype("=u8", copy=False).tobytes()
    return packed


def _pack_rows(ranges: Any) -> bytes:
    try:
        rows = ranges if isinstance(ranges, (list, tuple)) else list(iter(ranges))
    except TypeError as error:
        raise InvalidArgumentError(f"the ranges are no list ({error}); {_FORM}") from None
    try:
        # No Python code runs for each range, and no object is made.
        if operator.countOf(map(len, rows), 3) == len(rows):
            numbers: list[int] = []
            any(map(numbers.extend, rows))
            packed = array(_UINT64)
            packed.fromlist(numbers)
            return packed.tobytes()
    except (TypeError, OverflowError):
        pass
    for index, row in enumerate(rows):
        _check_row(index, row)
    raise InvalidArgumentError(f"the ranges are not valid; {_FORM}")


def _check_row(index: int, row: Any) -> None:
    try:
        local, remote, length = map(operator.index, row)
    except (TypeError, ValueError):
        raise InvalidArgumentError(f"range {index} is {row!r:.80}; {_FORM}") from None
    if min(local, remote, length) < 0 or max(local, remote, length) >> 64:
        raise OutOfRangeError(f"range {index} has a number that is negative or too large; "
                              "give offsets and lengths from 0 to 2**64 - 1")
