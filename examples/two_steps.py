"""The first step leaves its output partitioned and sorted, so the join moves nothing."""

import dask
from logs import records

import djoin

dask.config.set(scheduler="threads")
layout = djoin.HashPartitioner(4)

sessions = djoin.group(records("activity.log"), "id", sort_by="time", partitioner=layout).persist()
users = djoin.partition(records("users.txt"), "id", layout, sort=True).persist()

joined = djoin.join(sessions, users, left_on=0, right_on="id")
with djoin.track() as run:
    visits = {user["email"]: len(events) for (_, events), user in joined}

print(djoin.explain(joined), visits, sep="\n")
print("shuffled_rows:", run.counters["join"]["shuffled_rows"])
