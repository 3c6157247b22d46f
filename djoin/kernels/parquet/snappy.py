"""Decompress Snappy pages, three at a time.

A stream is its length and then *elements*. Each starts with a *tag* byte, and is either a literal,
which holds its bytes, or a copy of the bytes that lie some *distance* back in the output. In a
column of numbers an element has about four bytes, and where the next one starts is known only once
this one is read. So a library, which gets one stream, leaves the processor waiting. Here three
pages advance in turn, each in a *lane*, and the processor overlaps their elements.

A column of 64-bit numbers is nearly all *pairs*: a literal and then a copy, of at most a word each.
Those have a loop of their own, with fewer steps, which is tried first.

The stored pages and their output lie in one buffer, so that both kinds of element are one move.
"""

import numpy as np

from djoin.kernels.compiled import BLOCK, ZERO, Array, choose, loop, never_inline, subroutine
from djoin.kernels.parquet.access import WORD, copy, move_block, move_word, varint_at, word_at
from djoin.kernels.parquet.pages import RAW, SIZE, START, STOP

GREATEST_EXPANSION = 22  # Three bytes give at most 64.
ALIGNMENT = 8  # Of each page's output, so that a dictionary of numbers can be used where it lies.

# A lane reads from _AT to _STOP. Its page's output lies from _FIRST to _END, and is done up to _TO.
_AT, _STOP, _FIRST, _TO, _END = range(5)
_LANES = 3
_LITERAL, _NEAR_COPY, _COPY, _FAR_COPY = range(4)  # A tag's lowest two bits.
_LONGEST_IN_TAG = 60  # A longer literal's length follows its tag.
_SAFE_BYTES = 2 * WORD + 64 + BLOCK  # The most that a pair, a common element and its block touch.
_NO_DISTANCE = 2**16  # Beyond that of any common copy.
_SHORT_LITERAL_MASK = np.uint64(255 - 4 * (WORD - 1))  # These bits of such a tag are all zero.
# If pairs end within the first of these numbers of rounds, they aren't tried for the second.
_FEW_ROUNDS, _ROUNDS_WITHOUT_PAIRS = 16, 256

# Where each list starts in the table of tags.
_LISTS = np.arange(6, dtype="u8") * 256
_LENGTH, _STORED, _DISTANCE_MASK, _DISTANCE_HIGH, _ONE_MOVE_FROM, _SHORT_COPY_LENGTH = _LISTS


def _tag_table() -> Array:
    """Return six lists with an item for each tag, by which most elements need no branch.

    A literal is given the distance of a block. Long literals and far copies are *uncommon*, and
    are given none. The fifth list has the least distance at which one block's move does an element.
    """
    kind, rest = np.arange(256) & 3, np.arange(256) >> 2
    length = np.where(kind == _NEAR_COPY, (rest & 7) + 4, rest + 1)
    stored = np.where(kind == _LITERAL, length, kind) + 1
    mask = np.choose(kind, [0, 0xFF, 0xFFFF, 0])
    high = np.choose(kind, [BLOCK * (length <= _LONGEST_IN_TAG), rest >> 3 << 8, 0, 0])
    one_move_from = np.where(length <= BLOCK, length, _NO_DISTANCE)
    short_copy = np.where((mask > 0) & (length <= WORD), length, _NO_DISTANCE)
    return np.concatenate([length, stored, mask, high, one_move_from, short_copy]).astype(np.int64)


_TAGS = _tag_table()


def decompress(data: Array, pages: Array, room: int) -> bool:
    """Decompress the pages to ``data[room:]``, and point their table there. False means damage.

    A page that is stored as it is stays where it is.
    """
    return _decompress(data, pages, room, _TAGS, np.zeros((_LANES, _END + 1), np.int64))


@subroutine
def _decompress(data: Array, pages: Array, room: int, tags: Array, lanes: Array) -> bool:
    number = ZERO
    while True:
        rounds = len(data)
        for i in range(_LANES):
            lane = lanes[i]
            while _safe_rounds(lane) <= 0 and number < len(pages):
                if not _decode_alone(data, lane, tags, len(data)):
                    return False
                room, number = _start(data, pages[number], room, lane), number + 1
                if room < 0:
                    return False
            rounds = min(rounds, _safe_rounds(lane))
        stalled = False
        if rounds > 0:
            done = _decode_pairs(data, lanes, tags, rounds)
            more = min(rounds - done, _ROUNDS_WITHOUT_PAIRS if done < _FEW_ROUNDS else 1)
            stalled = not _decode_together(data, lanes, tags, more)
        # With no page left for a lane, the others finish alone.
        for i in range(_LANES if stalled or rounds <= 0 else 0):
            if not _decode_alone(data, lanes[i], tags, 1 if stalled else len(data)):
                return False
        if rounds <= 0:
            return True


@loop
def _start(data: Array, page: Array, room: int, lane: Array) -> int:
    """Give a page to an idle lane. Return where the next page's output goes, or -1."""
    start, stop, raw, size = page[START], page[STOP], page[RAW], page[SIZE]
    if raw == size:
        page[STOP] = start + size
        return room
    length, at = varint_at(data, start + raw, stop)
    if length != size - raw or at > stop:
        return -1
    room += -room & (ALIGNMENT - 1)
    if raw:
        copy(data, room, data, start, raw)
    page[START], page[STOP] = room, room + size
    lane[_AT], lane[_STOP], lane[_END] = at, stop, room + size
    lane[_FIRST] = lane[_TO] = room + raw
    return room + size  # type: ignore[no-any-return]


@loop
def _safe_rounds(lane: Array) -> int:
    """Return how many common elements can surely be moved within a lane's page."""
    return min(lane[_STOP] - lane[_AT], lane[_END] - lane[_TO]) // _SAFE_BYTES  # type: ignore[no-any-return]


@subroutine
def _decode_pairs(data: Array, lanes: Array, tags: Array, rounds: int) -> int:
    """Decode a pair, or only its copy, of each lane in each round. Return how many rounds went."""
    never_inline()
    at0, to0, first0 = lanes[0, _AT], lanes[0, _TO], lanes[0, _FIRST]
    at1, to1, first1 = lanes[1, _AT], lanes[1, _TO], lanes[1, _FIRST]
    at2, to2, first2 = lanes[2, _AT], lanes[2, _TO], lanes[2, _FIRST]
    left = rounds
    while left:
        # A copy may read its own literal, and would wait for that if it came right after.
        at0, to0 = _move_short_literal(data, at0, to0)
        at1, to1 = _move_short_literal(data, at1, to1)
        at2, to2 = _move_short_literal(data, at2, to2)
        is_short, at0, to0 = _move_short_copy(data, tags, at0, to0, first0)
        if is_short:
            is_short, at1, to1 = _move_short_copy(data, tags, at1, to1, first1)
        if is_short:
            is_short, at2, to2 = _move_short_copy(data, tags, at2, to2, first2)
        if not is_short:
            break
        left -= 1
    lanes[0, _AT], lanes[1, _AT], lanes[2, _AT] = at0, at1, at2
    lanes[0, _TO], lanes[1, _TO], lanes[2, _TO] = to0, to1, to2
    return rounds - left


@loop
def _move_short_literal(data: Array, at: int, to: int) -> tuple[int, int]:
    """Decode an element if it is a literal of at most a word. Return the new places."""
    tag = np.uint64(data[np.uint64(at)])
    if tag & _SHORT_LITERAL_MASK:
        return at, to
    move_word(data, to, at + 1)
    length = np.int64(tag >> np.uint64(2)) + 1
    return at + length + 1, to + length  # type: ignore[return-value]


@loop
def _move_short_copy(
    data: Array, tags: Array, at: int, to: int, first: int
) -> tuple[bool, int, int]:
    """Do as ``_move_element`` does, for a copy of at most a word that doesn't overlap itself."""
    tag = np.uint64(data[np.uint64(at)])
    distance = (word_at(data, at + 1) & tags[_DISTANCE_MASK + tag]) + tags[_DISTANCE_HIGH + tag]
    length = tags[_SHORT_COPY_LENGTH + tag]
    if distance < length or to - distance < first:
        return False, at, to
    move_word(data, to, to - distance)
    return True, at + np.int64(tag & np.uint64(3)) + 1, to + length  # type: ignore[return-value]


@subroutine
def _decode_together(data: Array, lanes: Array, tags: Array, rounds: int) -> bool:
    """Decode an element of each lane in each round. Return False if an uncommon one stops that."""
    never_inline()  # Inlined, the loop would run out of registers.
    at0, to0, first0 = lanes[0, _AT], lanes[0, _TO], lanes[0, _FIRST]
    at1, to1, first1 = lanes[1, _AT], lanes[1, _TO], lanes[1, _FIRST]
    at2, to2, first2 = lanes[2, _AT], lanes[2, _TO], lanes[2, _FIRST]
    left = rounds
    while left:
        is_common, at0, to0 = _move_element(data, tags, at0, to0, first0)
        if is_common:
            is_common, at1, to1 = _move_element(data, tags, at1, to1, first1)
        if is_common:
            is_common, at2, to2 = _move_element(data, tags, at2, to2, first2)
        if not is_common:
            break
        left -= 1
    lanes[0, _AT], lanes[1, _AT], lanes[2, _AT] = at0, at1, at2
    lanes[0, _TO], lanes[1, _TO], lanes[2, _TO] = to0, to1, to2
    return left == 0


@loop
def _move_element(data: Array, tags: Array, at: int, to: int, first: int) -> tuple[bool, int, int]:
    """Decode an element if it is common and sound. Return whether it is, and the new places."""
    tag = np.uint64(data[np.uint64(at)])
    distance = (word_at(data, at + 1) & tags[_DISTANCE_MASK + tag]) + tags[_DISTANCE_HIGH + tag]
    if to - distance < first:
        return False, at, to
    source = choose(tag & np.uint64(3) == _LITERAL, at + 1, to - distance)
    if distance >= tags[_ONE_MOVE_FROM + tag]:
        move_block(data, to, source)
    elif distance:
        # A copy may be longer than its distance. Each move then doubles the bytes that repeat.
        done, period = to, to - source
        while done < to + tags[_LENGTH + tag]:
            move_block(data, done, done - period)
            done += min(period, BLOCK)
            period += period if period < BLOCK else 0
    else:
        return False, at, to
    return True, at + tags[_STORED + tag], to + tags[_LENGTH + tag]


@subroutine
def _decode_alone(data: Array, lane: Array, tags: Array, count: int) -> bool:
    """Decode up to ``count`` of a lane's elements, of any kind. False means damage."""
    never_inline()
    at, stop, first, to, end = lane[_AT], lane[_STOP], lane[_FIRST], lane[_TO], lane[_END]
    while count and at < stop:
        count -= 1
        if at + _SAFE_BYTES <= stop and to + _SAFE_BYTES <= end:
            is_common, at, to = _move_element(data, tags, at, to, first)
            if is_common:
                continue
        tag, following = np.uint64(data[np.uint64(at)]), word_at(data, at + 1)
        kind, length = tag & np.uint64(3), tags[_LENGTH + tag]
        if kind == _LITERAL:
            if length > _LONGEST_IN_TAG:
                width = length - _LONGEST_IN_TAG
                at, length = at + width, (following & ((1 << 8 * width) - 1)) + 1
            source, at = at + 1, at + 1 + length
        else:
            distance = (following & tags[_DISTANCE_MASK + tag]) + tags[_DISTANCE_HIGH + tag]
            source = to - (following & 0xFFFFFFFF if kind == _FAR_COPY else distance)
            at += 5 if kind == _FAR_COPY else tags[_STORED + tag]
            if not first <= source < to:
                return False
        if at > stop or length > end - to:
            return False
        while length:
            part = min(length, to - source)
            copy(data, to, data, source, part)
            to, length = to + part, length - part
    lane[_AT], lane[_TO] = at, to
    return at < stop or to == end  # type: ignore[no-any-return]
