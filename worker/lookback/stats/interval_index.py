"""Finds which of a few thousand points lie in each of many boxes, in time that is linear in the number of boxes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lookback.stats.arrays import FloatArray

_CHUNK_SIZE = 4_096  # boxes whose bitsets fit in the processor's cache


class IntervalIndex:
    """For each dimension, the points' sorted coordinates and the bitset of each prefix of that order.

    Points and bounds have a row for each dimension and no NaN. Bounds are inclusive.
    """

    def __init__(self, points: FloatArray) -> None:
        self._point_count = points.shape[1]
        orders = np.argsort(points, axis=1)
        self._sorted_points = np.take_along_axis(points, orders, axis=1)
        self._prefixes = [self._build_prefix_bitsets(order) for order in orders]

    def mark_nonempty(self, lows: FloatArray, highs: FloatArray) -> NDArray[np.bool_]:
        """Return the mask of the boxes that contain a point."""
        nonempty_mask = np.zeros(lows.shape[1], bool)
        for start in range(0, len(nonempty_mask), _CHUNK_SIZE):
            chunk = slice(start, start + _CHUNK_SIZE)
            nonempty_mask[start + self._find_bitsets(lows[:, chunk], highs[:, chunk])[0]] = True
        return nonempty_mask

    def list_points(self, lows: FloatArray, highs: FloatArray) -> Sequence[NDArray[np.intp]]:
        """Return the indices of the points in each box."""
        points_by_box = [np.zeros(0, np.intp)] * lows.shape[1]
        for box, bitset in zip(*self._find_bitsets(lows, highs), strict=True):
            bits = np.unpackbits(bitset.astype("<u8", copy=False).view(np.uint8), bitorder="little")
            points_by_box[box] = bits.view(bool).nonzero()[0]  # booleans are scanned several times faster
        return points_by_box

    def _build_prefix_bitsets(self, order: NDArray[np.intp]) -> NDArray[np.uint64]:
        bitsets = np.zeros((self._point_count + 1, self._point_count // 64 + 1), np.uint64)
        bitsets[np.arange(1, self._point_count + 1), order // 64] = np.uint64(1) << (order % 64).astype(np.uint64)
        return np.bitwise_or.accumulate(bitsets)

    def _find_bitsets(self, lows: FloatArray, highs: FloatArray) -> tuple[NDArray[np.intp], NDArray[np.uint64]]:
        """Return the indices of the non-empty boxes, and the bitset of the points in each."""
        boxes = np.arange(lows.shape[1])
        bitsets = np.tile(self._prefixes[0][-1], (len(boxes), 1))
        for coordinates, prefixes, low, high in zip(self._sorted_points, self._prefixes, lows, highs, strict=True):
            starts, ends = coordinates.searchsorted(low[boxes]), coordinates.searchsorted(high[boxes], "right")
            bitsets &= prefixes.take(ends, axis=0) ^ prefixes.take(starts, axis=0)
            if not (nonempty_mask := bitsets.any(axis=1)).all():
                boxes, bitsets = boxes[nonempty_mask], bitsets[nonempty_mask]
        return boxes, bitsets
