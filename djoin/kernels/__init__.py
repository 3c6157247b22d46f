"""The in-memory algorithms of a join, on NumPy, Numba and Arrow.

A *kernel* is a function over whole columns that does one step of a join inside one task: hashing,
matching, sorting or copying. Its inner loop is usually compiled. Nothing here knows of Dask or
reads a file.

A join on equal keys takes four steps. Only the last touches the columns that aren't keys, so each
output value is copied once and keeps its type.

- Normalize: ``keys.domains`` decides how each pair of key columns compares, and ``keys.encoding``
  turns both sides' keys into normalized keys.
- Match: ``hash.table`` indexes one side, the *build side*, and looks up each row of the other, the
  *probe side*. If both are sorted, ``sort.order.merge`` does the same with no table.
- Pair: ``matches`` expands what was found into two arrays of row numbers, one for each side.
- Gather: ``columns.gather`` copies those rows out of each column.

>>> import pyarrow as pa
>>> from djoin.kernels.columns.batch import Batch
>>> from djoin.kernels.columns.gather import gather
>>> from djoin.kernels.hash.table import HashTable
>>> from djoin.kernels.keys.domains import domain_of
>>> from djoin.kernels.keys.encoding import KeyEncoder
>>> users = Batch([pa.array([7, 8]), pa.array(["Ada", "Bo"])], length=2)
>>> visits = Batch([pa.array([8.0, 9.0, 7.0])], length=3)
>>> encoder = KeyEncoder([domain_of(pa.int64(), pa.float64(), names=("id", "user_id"))])
>>> (build_keys,) = encoder.learn(users)
>>> matches = HashTable(build_keys).probe(encoder.encode(visits))
>>> probe_rows, build_rows = matches.pairs(keep_unmatched=False)
>>> probe_rows.numbers.tolist(), build_rows.numbers.tolist()
([0, 2], [1, 0])
>>> gather(users.columns[1], build_rows).to_pylist()
['Bo', 'Ada']

What is where:

- ``columns/``: columns and batches of rows, their conversion from and to pandas, and copying rows.
- ``keys/``: which keys can be compared, and their encodings.
- ``hash/``: the hash table, the hash that assigns rows to partitions, and Bloom filters.
- ``aggregate/``: grouping rows, and reducing each group to a value.
- ``sort/``: sorting, the merge join, and range partitioning.
- ``temporal/``: the searches of as-of and interval joins.
- ``exact/``: arithmetic and comparisons that neither wrap nor round.
- ``parquet/``: decoding the pages of a Parquet column.
- ``matches``: the result of matching, whichever algorithm did it.
- ``compiled``: the decorators, intrinsics and buffers that the Numba loops share.
- ``lanes``: the intrinsics that work on vectors.
- ``cache``: keeps the compiled loops on disk.
- ``digits``: checks that floats parsed from text have kept its digits.
- ``delimited``: two scans of raw bytes for the CSV reader.
- ``json_lines``: a scan of raw bytes for the JSON Lines reader.

These terms are used throughout:

- A *word* is a 64-bit integer.
- A *normalized key* is a row's whole key, encoded as one word or one byte string so that two
  encodings are equal, and ordered, exactly as the keys are. The hash table and the merge therefore
  have only those two cases, whatever the types of the key columns.
- A *kind* is a family of values that can equal one another, such as "number", "text", "date" or
  "zoned time". An int8 and a float64 are of one kind. Values of different kinds are never equal.
- A *domain* is the rule for comparing one left key column with one right key column. It gives their
  kind and their form.
- A *form* is the representation that both columns are converted to, such as "integer" or "float".
- A *tick* is the unit that a temporal type counts, such as a microsecond or a day.
"""
