"""The hash aggregate, which also runs a distinct and a total with no key.

Each of the input's tasks ends in a *partial aggregate*: a batch with a row for each group that it
saw, of the keys and then the running *states*, such as a sum and a count. The *final aggregate*
merges those. ``states`` has the arithmetic of each function, ``aggregator`` the work of the tasks,
and ``final`` the operator that brings the partial aggregates together.
"""
