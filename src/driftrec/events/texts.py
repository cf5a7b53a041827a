"""Turns a stream of bytes into blocks of whole lines, in UTF-8."""

import codecs
from collections.abc import Iterable, Iterator
from typing import IO

from driftrec.errors import InputError

BLOCK = 16 << 20  # bytes that are read at a time
LONGEST_ROW = 64 << 20  # bytes
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # in order of preference


def utf8_blocks(source: str, stream: IO[bytes], encoding: str | None) -> Iterator[bytes]:
    """ASCII reads alike in UTF-8 and Windows-1252, so the first block that has more tells which it is."""
    decoder = None
    try:
        while block := stream.read(BLOCK):
            if decoder is None and (encoding or not block.isascii()):
                block += stream.readline(LONGEST_ROW)  # A character that was cut in two would mislead,
                block += stream.read(len(block) % 2 * (b"\0" in block))  # and so would half a line end of UTF-16.
                decoder = codecs.getincrementaldecoder(encoding or _encoding_of(block))()
                yield decoder.decode(block).removeprefix("\ufeff").encode()
            else:
                yield decoder.decode(block).encode() if decoder else block
        if decoder:
            decoder.decode(b"", final=True)
    except (UnicodeError, LookupError):
        raise InputError(
            f"{source} is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'} throughout. "
            "Name its encoding with --encoding, or save it as CSV in UTF-8."
        ) from None


def _encoding_of(block: bytes) -> str:
    import charset_normalizer

    readings = charset_normalizer.from_bytes(block, cp_isolation=ENCODINGS, threshold=1e9, preemptive_behaviour=False)
    return min((reading.encoding for reading in readings), key=ENCODINGS.index, default=ENCODINGS[0])


def line_blocks(source: str, blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Each ends with a line, and its lines with `\\n`. A file of one block stays one."""
    held = b""
    for block in blocks:
        cut = max(held.rfind(b"\n"), held.rfind(b"\r", 0, -1)) + 1  # A last \r may be half of a line end.
        if cut:
            yield _with_newlines(held[:cut])
        elif len(held) > LONGEST_ROW:
            raise InputError(f"{source} has a line of over {LONGEST_ROW >> 20} MB, so it is not a table of text.")
        held = held[cut:] + block
    yield _with_newlines(held)


def _with_newlines(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data
