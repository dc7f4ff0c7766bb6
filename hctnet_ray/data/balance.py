"""Dealing groups of scans into parts, so that each part has its share of every class's scans and patients.

The arithmetic is in integers and the random bits come from SHAKE-256, so every machine deals alike.
"""

import hashlib
from collections.abc import Sequence

import numpy as np

_SCALE = 2**26  # a class's total, in integer units
_ATTEMPTS = 30


def deal(scans: np.ndarray, patients: np.ndarray, shares: Sequence[int], seed: str) -> np.ndarray:
    """Each group's part, from its (groups, classes) counts of scans and patients.

    Where the counts allow it, every part gets every class. The caller checks that.
    """
    counts = np.hstack([scans, patients]).astype(np.int64)
    weights = counts * _SCALE // np.maximum(counts.sum(axis=0), 1)
    has = scans > 0
    hopeless = has.sum(axis=0).min() < len(shares)
    for attempt in range(_ATTEMPTS):
        bits = hashlib.shake_256(f"{seed}/{attempt}".encode()).digest(4 * (2 * len(scans) + len(shares)))
        draws = np.frombuffer(bits, "<u4").astype(np.int64) >> 8
        sizes, ties, tickets = np.split(draws, [len(scans), len(scans) + len(shares)])
        # Large groups go first, so that small ones can even the parts out. Each size is scaled by a
        # random factor of 1 to 3, or groups of unlike size would be dealt alike under every seed.
        size = weights.sum(axis=1) * (2**23 + sizes)
        order = np.lexsort((-size, -has.sum(axis=1) * (attempt % 2)))
        turn = np.argsort(ties, kind="stable")  # which part wins a tie
        parts = np.empty(len(scans), np.int64)
        parts[order] = turn[
            _greedy(weights[order], np.asarray(shares)[turn], has[order], tickets, attempt > 0)
        ]
        if hopeless or all(has[parts == part].any(axis=0).all() for part in range(len(shares))):
            break
    return parts


def _greedy(
    weights: np.ndarray, shares: np.ndarray, has: np.ndarray, tickets: np.ndarray, cover_first: bool
) -> np.ndarray:
    """Give each group to the part where it adds least to the sum of load² / share.

    That alone would never hold out the largest patients. So unequal parts are drawn by lot, each until
    it is three quarters full.
    """
    by_lot = shares.min() < shares.max()
    drawn = np.searchsorted(shares.cumsum(), tickets % shares.sum(), side="right")
    room = _SCALE * shares * 3 // (4 * shares.sum())
    loads = np.zeros((len(shares), weights.shape[1]), np.int64)
    lacking = np.full((len(shares), has.shape[1]), cover_first)
    rarity = _SCALE // np.maximum(has.sum(axis=0), 1)
    parts = np.empty(len(weights), np.int64)
    for group, (weight, half) in enumerate(zip(weights, (weights**2).sum(axis=1) // 2, strict=True)):
        cost = (loads.dot(weight) + half) // shares
        if cover_first:
            part = np.lexsort((cost, -(lacking & has[group]).dot(rarity)))[0]
            lacking[part] &= ~has[group]
            cover_first = bool(lacking.any())
        elif by_lot and ((loads[drawn[group]] + weight)[weight > 0] <= room[drawn[group]]).all():
            part = drawn[group]
        else:
            part = cost.argmin()
        loads[part] += weight
        parts[group] = part
    return parts
