"""The storage exchange, which keeps its shards in a shared folder so that they outlive any worker.

Each *run* of an exchange, which is one compute of it, has a folder of its own. A source writes one
file there, a barrier task indexes those files by destination, and each destination reads its own
byte ranges. Where shards would be small, a round of merge tasks comes first, so that requests are
few and large.

- ``tasks`` adds those tasks, and ``files`` defines what they write.
- ``tiles`` shares out the merging.
- ``arrow_shards`` turns a block into bytes with no pickle, and ``objects`` helps it with the values
  that Arrow has no type for.
- ``folder`` makes, leases and removes a run's folder.
- ``keepers`` decide when a run is over, and spare a finished source from running again.
"""
