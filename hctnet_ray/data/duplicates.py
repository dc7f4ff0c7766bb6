"""Finding the copies of each scan, in time that grows about linearly with their number."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from hctnet_ray.data.cores import on_all_cores
from hctnet_ray.data.likeness import SIGNATURE_BITS, Likeness, likeness
from hctnet_ray.data.scans import read_scan, split_frame
from hctnet_ray.data.survey import memory_path, recall, remember

_MAX_DISTANCE = 0.17 * SIGNATURE_BITS
_BUCKET_REACH = 8  # in a crowded bucket, a scan meets only this many others
_MAX_REFUSALS = 4  # once its closest look-alikes prove different, the farther ones are not read


def find_copies(root: Path, facts: pd.DataFrame, cache: Path) -> np.ndarray:
    """For each surveyed scan, a number that it shares with its identical and re-encoded copies."""
    content, _ = pd.factorize(facts["digest"])
    distinct = facts.iloc[np.unique(content, return_index=True)[1]]
    signatures = np.frombuffer(b"".join(distinct["signature"]), np.uint8).reshape(-1, SIGNATURE_BITS // 8)
    pairs, distances = look_alikes(signatures)
    return components(len(distinct), _confirm(root, distinct, pairs, distances, cache))[content]


def components(count: int, pairs: np.ndarray) -> np.ndarray:
    """The connected component of each of `count` nodes, given (n, 2) links."""
    links = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(count, count))
    return connected_components(links, directed=False)[1]


def look_alikes(signatures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pairs (n, 2) of close signatures and their distances. Only those with 24 equal bits are compared."""
    count = len(signatures)
    words = signatures.view(np.uint64)
    found = [np.empty(0, np.int64)]

    def distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return np.bitwise_count(words[a] ^ words[b]).sum(axis=1)

    for start in range(0, signatures.shape[1] - 2, 3):
        band = signatures[:, start : start + 3].astype(np.int64) @ (1 << np.array([32, 40, 48]))
        keyed = np.sort(band | np.arange(count))
        bucket, row = keyed >> 32, keyed & 0xFFFFFFFF
        places = np.arange(count)
        for step in range(1, _BUCKET_REACH + 1):
            places = places[places < count - step]
            places = places[bucket[places] == bucket[places + step]]
            a, b = row[places], row[places + step]
            found.append((a * count + b)[distance(a, b) <= _MAX_DISTANCE])
        found = [np.unique(np.concatenate(found))]
    pairs = np.stack(np.divmod(found[0], max(count, 1)), axis=1)
    return pairs, distance(*pairs.T)


def _confirm(
    root: Path, scans: pd.DataFrame, pairs: np.ndarray, distances: np.ndarray, cache: Path
) -> np.ndarray:
    """The pairs that are copies. Each round reads only a spanning forest of the pairs not yet refused."""
    images, digests, patients = (scans[column].tolist() for column in ("image", "digest", "patient"))
    path = memory_path(root, cache, "pairs")
    verdicts = dict(recall(path, ("pair", "likeness")).itertuples(index=False))
    remembered = len(verdicts)

    def name(pair: np.ndarray) -> str:
        return "".join(sorted(digests[row] for row in pair))

    def judge(pair: np.ndarray) -> int:
        a, b = (images[row] for row in pair)
        if split_frame(a)[0] == split_frame(b)[0]:
            return int(Likeness.DIFFERENT)
        return int(likeness(read_scan(root, a), read_scan(root, b)))

    def is_copy(pair: np.ndarray) -> bool:
        """Shared speckle means one eye: no news within a patient, but a leak between two."""
        least = Likeness.COPY if patients[pair[0]] == patients[pair[1]] else Likeness.SAME_SPECKLE
        return bool(verdicts[name(pair)] >= least)

    count = len(scans)
    refusals = np.zeros(count, int)
    while True:
        graph = coo_array((distances + 1.0, tuple(pairs.T.astype(np.int32))), shape=(count, count))
        forest = np.sort(np.column_stack(minimum_spanning_tree(graph).nonzero()), axis=1).astype(np.int64)
        unknown = [pair for pair in forest if name(pair) not in verdicts]
        verdicts.update(zip(map(name, unknown), on_all_cores(judge, unknown), strict=True))
        copies = np.array([is_copy(pair) for pair in forest], bool)
        if copies.all():
            break
        refusals += np.bincount(forest[~copies].ravel(), minlength=count)
        codes, in_forest = pairs @ (count, 1), forest @ (count, 1)
        worth_reading = (refusals[pairs] < _MAX_REFUSALS).all(axis=1) & ~np.isin(codes, in_forest)
        kept = worth_reading | np.isin(codes, in_forest[copies])
        pairs, distances = pairs[kept], distances[kept]
    if len(verdicts) > remembered:
        remember(path, pd.DataFrame(verdicts.items(), columns=["pair", "likeness"]))
    return forest
