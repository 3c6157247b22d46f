"""The fields of a join's inputs and result, worked out from dtypes alone before anything runs."""
