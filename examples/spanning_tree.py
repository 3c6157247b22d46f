"""A minimum spanning tree: sort the edges by weight across partitions, then Kruskal's pass."""

import random

import dask
import dask.bag as db

import djoin

dask.config.set(scheduler="threads")
NODES = 200
rng = random.Random(0)
edges = [
    (a, b, rng.randint(1, 10_000)) for a in range(NODES) for b in range(a) if rng.random() < 0.2
]
leader = list(range(NODES))


def find(node: int) -> int:
    while leader[node] != node:
        leader[node] = leader[leader[node]]
        node = leader[node]
    return node


tree = []
by_weight = djoin.sort(db.from_sequence(edges, npartitions=8), by=2).persist()
for partition in by_weight.to_delayed():  # The pass needs only one partition at a time.
    for a, b, weight in partition.compute():
        if find(a) != find(b):
            leader[find(a)] = find(b)
            tree.append((a, b, weight))

print(f"{len(tree)} edges of total weight {sum(weight for *_, weight in tree)}")
