"""The physical plan: a tree of operators, which say how a pipeline runs and make its tasks.

``base`` defines an operator, ``builder`` turns a tree of them into tasks, and ``describe`` words
it. An operator that passes on rows gives a ``stream``: for each partition a source and the steps
so far, which all run in one task. Any other module here holds the operators that it is named for,
with what runs in their tasks.
"""
