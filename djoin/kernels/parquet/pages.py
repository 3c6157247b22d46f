"""List the pages of a column's chunks in a table.

The table has a row for each page. A page is ``data[START:STOP]``, and has ``ROWS`` rows, of which
``PRESENT`` aren't null. It starts with ``LEVELS`` bytes of definition levels, which tell the nulls,
and the rest holds the values that are present, in its ``FORM``. Its chunk's dictionary is
``ENTRIES`` of all the chunks' entries, from ``FIRST_ENTRY``. A page takes ``SIZE`` bytes once it is
decompressed. Its first ``RAW`` bytes are stored as they are.
"""

import numpy as np

from djoin.kernels.compiled import ZERO, Array, brief, loop
from djoin.kernels.parquet import headers
from djoin.kernels.parquet.access import varint_at, word_at
from djoin.kernels.parquet.headers import DAMAGED, UNUSUAL

START, STOP, ROWS, PRESENT, LEVELS, FORM, FIRST_ENTRY, ENTRIES, SIZE, RAW, CHECKSUM = range(11)
COLUMNS = CHECKSUM + 1
PREFIXED = -1  # As LEVELS: the page's first four bytes give their length.
NO_NULLS = -2  # As LEVELS: the page starts with its values.

# The forms: values one after another, dictionary codes, booleans in runs, values that are in the
# output already, and a dictionary's entries.
PLAIN, CODED, RUNS, PLACED, DICTIONARY = range(5)

# More ways to be damaged.
LATE_DICTIONARY, MISFIT_LEVELS, OVERSIZED = -3, -4, -5

_PLAIN, _PLAIN_DICTIONARY, _RLE, _RLE_DICTIONARY = 0, 2, 3, 8  # The format's encodings.


@brief
def list_pages(
    data: Array, chunks: Array, nullable: bool, is_compressed: bool, header: Array, pages: Array
) -> int:
    """Fill ``pages``, and return their number, or else a negative one that says what is wrong.

    Each of ``chunks`` is a start and a stop in ``data``, a number of rows, and the most bytes that
    its pages may claim. ``UNUSUAL`` means too many pages, or one of a kind that isn't known here.
    """
    count = entries = ZERO
    for chunk in range(len(chunks)):
        at, stop = chunks[chunk, 0], chunks[chunk, 1]
        rows, room = chunks[chunk, 2], chunks[chunk, 3]
        first_page, first_entry = count, entries
        while rows > 0:
            if count == len(pages):
                return UNUSUAL
            at = headers.read_header(data, at, stop, header)
            if at < 0:
                return at
            page = pages[count]
            fault = _describe(header, at, stop, nullable, is_compressed, page)
            if fault < 0:
                return fault
            if page[FORM] != DICTIONARY:
                rows -= page[ROWS]
            elif count > first_page:
                return LATE_DICTIONARY
            else:
                entries += page[ROWS]
            page[FIRST_ENTRY], page[ENTRIES] = first_entry, entries - first_entry
            at, room, count = page[STOP], room - page[SIZE], count + 1
        if rows or room < 0:
            return DAMAGED if rows else OVERSIZED
    return count


@loop
def _describe(
    header: Array, at: int, stop: int, nullable: bool, is_compressed: bool, page: Array
) -> int:
    """Fill a page's row from its header, which ends at ``at``. Return 0, or what is wrong."""
    kind, size, stored = header[headers.TYPE], header[headers.SIZE], header[headers.STORED_SIZE]
    if not headers.DATA_PAGE <= kind <= headers.DATA_PAGE_V2 or header[headers.INNER] != kind + 5:
        return DAMAGED
    if kind == headers.INDEX_PAGE:
        return UNUSUAL
    if size < 0 or header[headers.COUNT] < 0 or not 0 <= stored <= stop - at:
        return DAMAGED
    encoding, levels, raw, unused = header[headers.ENCODING], NO_NULLS, 0, 0
    if kind == headers.DATA_PAGE_V2:
        encoding = header[headers.V2_ENCODING]
        # Repetition levels say nothing in a flat column, nor do the others in a required one.
        unused, defining = header[headers.REPETITION_BYTES], header[headers.DEFINITION_BYTES]
        raw = unused + defining
        if min(unused, defining) < 0 or raw > min(size, stored):
            return MISFIT_LEVELS
        levels, unused = (defining, unused) if nullable else (NO_NULLS, raw)
        is_compressed &= header[headers.IS_COMPRESSED] != 0
    elif kind == headers.DATA_PAGE and nullable:
        if header[headers.LEVEL_ENCODING] != _RLE:
            return UNUSUAL
        levels = PREFIXED
    if kind == headers.DICTIONARY_PAGE:
        page[FORM] = DICTIONARY if encoding in (_PLAIN, _PLAIN_DICTIONARY) else UNUSUAL
    elif encoding in (_PLAIN_DICTIONARY, _RLE_DICTIONARY):
        page[FORM] = CODED
    else:
        page[FORM] = PLAIN if encoding == _PLAIN else RUNS if encoding == _RLE else UNUSUAL
    if not is_compressed:
        size = raw = stored
    has_checksum = header[headers.CHECKSUM] != headers.ABSENT
    if has_checksum and unused:  # It would cover bytes before the page's start.
        return UNUSUAL
    page[START], page[STOP], page[LEVELS] = at + unused, at + stored, levels
    page[SIZE], page[RAW] = size - unused, raw - unused
    page[ROWS] = page[PRESENT] = header[headers.COUNT]
    page[CHECKSUM] = header[headers.CHECKSUM] & 0xFFFFFFFF if has_checksum else -1
    return UNUSUAL if page[FORM] == UNUSUAL else 0


@brief
def arrange(pages: Array, picked: Array, kept: Array) -> tuple[int, int, int, int]:
    """Fill ``kept`` with the dictionaries, as plain pages, and then the data pages that are wanted.

    Those have any of the ascending ``picked`` rows, or are all if none is picked. Return the number
    of dictionaries, that of all kept pages, their bytes, and the data pages' rows.
    """
    dictionaries = size = rows = start = low = ZERO
    for number in range(len(pages)):
        dictionaries += pages[number, FORM] == DICTIONARY
    count, dictionary = dictionaries, ZERO
    for number in range(len(pages)):
        page = pages[number]
        if page[FORM] == DICTIONARY:
            place, dictionary = dictionary, dictionary + 1
        else:
            first, high, start = low, len(picked), start + page[ROWS]
            while low < high:  # Find the first picked row beyond the page.
                middle = (low + high) >> 1
                low, high = (middle + 1, high) if picked[middle] < start else (low, middle)
            if low == first and len(picked):
                continue
            place, count, rows = count, count + 1, rows + page[ROWS]
        size += page[SIZE]
        for column in range(COLUMNS):
            kept[place, column] = page[column]
        kept[place, FORM] = PLAIN if place < dictionaries else page[FORM]
    return dictionaries, count, size, rows


@brief
def point_to_entries(dictionaries: Array, pages: Array, width: int) -> bool:
    """Count each page's ``FIRST_ENTRY`` from the buffer's start, in entries of ``width`` bytes.

    Return False and change nothing unless every dictionary is whole, and aligned to that width.
    """
    for number in range(len(dictionaries)):
        own = dictionaries[number]
        if own[START] % width or own[ROWS] * width > own[SIZE]:
            return False
    at = ZERO
    for number in range(len(pages)):
        page = pages[number]
        if page[ENTRIES]:
            while dictionaries[at, FIRST_ENTRY] + dictionaries[at, ENTRIES] <= page[FIRST_ENTRY]:
                at += 1
            page[FIRST_ENTRY] = dictionaries[at, START] // width
    return True


@brief
def skip_full_levels(data: Array, pages: Array) -> bool:
    """Mark the pages whose levels are one run of ones. Return whether any other has levels."""
    has_levels = False
    for number in range(len(pages)):
        page = pages[number]
        at, size = page[START], page[LEVELS]
        if size == PREFIXED:
            at, size = at + 4, word_at(data, at) & 0xFFFFFFFF
        if size >= 0 and at + size <= page[STOP]:
            run, end = varint_at(data, at, at + size)
            if run == 2 * page[ROWS] and end + 1 == at + size and data[np.uint64(end)] == 1:
                page[START], page[LEVELS] = at + size, NO_NULLS
        has_levels |= page[LEVELS] != NO_NULLS
    return has_levels
