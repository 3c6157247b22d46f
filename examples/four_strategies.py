"""Join an activity log to a user file by each strategy, with one result."""

import dask
from logs import records

import djoin

dask.config.set(scheduler="threads")
activity, users = records("activity.log"), records("users.txt")
by_last_character = djoin.CustomPartitioner(lambda user_id: int(user_id[-1]), 10)
mixed = records("*")  # Both kinds of line in one input.

inputs = {
    "shuffle": (activity, users),
    "broadcast": (activity, users),
    "aligned": [djoin.partition(bag, "id", by_last_character) for bag in (activity, users)],
    "merge": [djoin.sort(bag, "id") for bag in (activity, users)],
    "auto": (mixed.filter(lambda r: "action" in r), mixed.filter(lambda r: "email" in r)),
}

results = {}
for strategy, (left, right) in inputs.items():
    with djoin.track() as run:
        pairs = djoin.join(left, right, on="id", strategy=strategy).compute()
    results[strategy] = sorted((user["email"], event["action"]) for event, user in pairs)
    print(f"{strategy}: {len(pairs)} pairs, {run.counters['Lines']['MALFORMED']} malformed lines")
