"""Sets of integers that come in long runs, and a short text for them."""

import base64
import zlib
from bisect import bisect_right
from collections.abc import Iterable
from itertools import accumulate, chain, pairwise

Range = tuple[int, int]  # The end is not included.
Ranges = tuple[Range, ...]  # They ascend, and none touches the next.


def merged(ranges: Iterable[Range]) -> Ranges:
    result: list[Range] = []
    for start, end in sorted(ranges):
        if result and start <= result[-1][1]:
            result[-1] = (result[-1][0], max(end, result[-1][1]))
        else:
            result.append((start, end))
    return tuple(result)


def first_outside(ranges: Ranges, number: int) -> int:
    """Returns the number itself, or else the end of the range that holds it."""
    index = bisect_right(ranges, number, key=lambda each: each[0])
    return max(number, ranges[index - 1][1]) if index else number


def contains(ranges: Ranges, number: int) -> bool:
    return first_outside(ranges, number) != number


def count_outside(ranges: Ranges, start: int, end: int) -> int:
    inside = sum(max(0, min(end, last) - max(start, first)) for first, last in ranges)
    return max(0, end - start - inside)


def to_text(ranges: Ranges, origin: int) -> str:
    """Lists the lengths of the gaps and the runs in turn, deflated and in base 85."""
    lengths = ",".join(str(b - a) for a, b in pairwise([origin, *chain(*ranges)]))
    return base64.b85encode(zlib.compress(lengths.encode())).decode() if ranges else ""


def from_text(text: str, origin: int) -> Ranges:
    lengths = zlib.decompress(base64.b85decode(text)).split(b",") if text else []
    bounds = list(accumulate(map(int, lengths), initial=origin))
    return tuple(zip(bounds[1::2], bounds[2::2], strict=True))
