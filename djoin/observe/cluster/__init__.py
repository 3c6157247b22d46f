"""Runs on a cluster.

- ``plugin`` collects the task records, in the scheduler's process. ``remote`` is a client's end.
- ``following`` has the clients that one ``track`` block covers.
- ``announcement`` is how a graph brings its outline, and the plugin, to a scheduler.
- ``running`` is how a worker reports a join's partition before its task has ended.
"""
