"""A file or pipe as blocks of bytes: decompressed, in an encoding that extends ASCII."""

from __future__ import annotations

import codecs
import io
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import Any, BinaryIO

from firstfault.errors import InputError
from firstfault.logs.reading.text import describe_failure, sniff_unicode
from firstfault.units import format_size

BLOCK_SIZE = 256 * 1024  # several passes over a block are faster while it fits the cache
# Only data that is past both is refused. Real logs shrink some 10 to 300 times.
MAX_DECOMPRESSED_SIZE = 2 * 1024**3
MAX_EXPANSION = 500
MAX_COMPRESSION_LAYERS = 3
_LINE_END_REACH = 4096  # how far past a block's size its last line may end

_SIGNATURES = {
    b"\x1f\x8b\x08": "gzip",
    **{b"BZh%d" % level: "bzip2" for level in range(1, 10)},
    b"\xfd7zXZ\0": "xz",
    b"\x28\xb5\x2f\xfd": "zstd",
}
_BINARY_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"\x7fELF", b"%PDF", b"\x89HDF", b"\x93NUMPY")
# Control characters that no terminal output holds in bulk.
_BINARY_BYTES = bytes([*range(1, 7), *range(14, 27), *range(28, 32)])
_WIDE_RUN = re.compile(rb"(?:\xff\xfe)?((?:[\t-~]\0){2,})")


class NotText(InputError):
    """Empty or binary input, which in a folder is skipped silently."""


class Empty(NotText):
    def __init__(self, path: str) -> None:
        super().__init__(f"{path}: empty, so there is nothing to explain")


class Stream:
    """Iterates once over the content. `warnings` then says what could not be read."""

    def __init__(self, file: BinaryIO, path: str, on_read: Callable[[int], None]) -> None:
        self.warnings: list[str] = []
        self._file, self._path, self._on_read = file, path, on_read
        self._bytes_read, self._failed_at = 0, sys.maxsize
        self.start, blocks = _peek(self._read())
        for layer in range(MAX_COMPRESSION_LAYERS + 1):
            kind = next((k for s, k in _SIGNATURES.items() if self.start.startswith(s)), None)
            if kind is None:
                break
            if layer == MAX_COMPRESSION_LAYERS:
                raise InputError(f"{path}: compressed more than {layer} times over")
            self.start, blocks = _peek(self._decompress(blocks, kind))
        self._refuse_archives()
        encoding, bom = sniff_unicode(self.start)
        self._is_plain = not layer and encoding == "utf-8"
        self.start, self._blocks = _peek(_narrow(blocks, encoding, bom))
        self._refuse_binary()

    def __iter__(self) -> Iterator[bytes]:
        return self._blocks

    def rest_on_demand(self) -> Iterator[bytes | Callable[[], bytes]]:
        """Takes over from an iteration that has begun, and leaves a plain file's lines unread.

        For those it gives functions, which any thread may call. One that fails returns no bytes.
        """
        can_defer = self._is_plain and hasattr(os, "pread") and self._file.seekable()
        for block in self._blocks:
            yield block
            if can_defer:
                yield from self._deferred_reads()

    def _deferred_reads(self) -> Iterator[bytes | Callable[[], bytes]]:
        """The rest of the current line, then blocks of whole lines while those stay short."""
        start, size = self._file.tell(), 0
        with suppress(OSError):  # a plain read then serves, or says what is wrong
            while True:
                near = os.pread(self._file.fileno(), _LINE_END_REACH, start + size)
                if b"\n" not in near or b"\0" in near:
                    break
                length = size + near.index(b"\n") + 1
                self._advance(length)
                yield partial(self._read_at, start, length) if size else near[:length]
                start, size = start + length, BLOCK_SIZE
        self._file.seek(start)

    def _read_at(self, start: int, length: int) -> bytes:
        try:
            block = os.pread(self._file.fileno(), length, start)
        except OSError as error:
            self._warn_of(error, start)
            return b""
        if len(block) < length:
            self._warn_of(OSError("it was cut short meanwhile"), start + len(block))
        return _narrow_appended(block)

    def _read(self) -> Iterator[bytes]:
        try:
            while block := self._file.read(BLOCK_SIZE):
                self._advance(len(block))
                yield block
        except OSError as error:
            if not self._bytes_read:
                raise InputError(f"{self._path}: {describe_failure(self._path, error)}") from None
            self._warn_of(error, self._bytes_read)

    def _advance(self, size: int) -> None:
        self._bytes_read += size
        self._on_read(self._bytes_read)

    def _warn_of(self, error: OSError, position: int) -> None:
        """Of several reads that failed together, only the earliest matters."""
        if position < self._failed_at:
            problem, self._failed_at = describe_failure(self._path, error), position
            self.warnings[:1] = [f"{self._path} {problem} past {format_size(position)}"]

    def _decompress(self, blocks: Iterator[bytes], kind: str) -> Iterator[bytes]:
        file, damage = _open_compressed(io.BufferedReader(_BlockFile(blocks), 65536), kind)
        done, problem = 0, None
        while problem is None:
            parts, size = [], 0
            try:
                # Unlike read(), read1() hands over all that came before the damage.
                while size < BLOCK_SIZE and (part := file.read1(BLOCK_SIZE // 4)):
                    parts.append(part)
                    size += len(part)
            except EOFError:
                problem = "cut short"
            except (OSError, damage):
                problem = "damaged"
            if not size:
                break
            done += size
            self._refuse_expansion(done)
            yield b"".join(parts)
        if problem and not done:
            raise InputError(f"{self._path}: the {kind} data is {problem}; nothing could be read")
        if problem:
            self.warnings.append(
                f"{self._path} is {problem}; only the first {format_size(done)} "
                f"of its {kind} data could be read"
            )

    def _refuse_expansion(self, size: int) -> None:
        if size > max(MAX_DECOMPRESSED_SIZE, MAX_EXPANSION * self._bytes_read):
            raise InputError(
                f"{self._path}: expands past the limit of {format_size(MAX_DECOMPRESSED_SIZE)} and "
                f"{MAX_EXPANSION} times its size; if it is a real log, pipe it in decompressed"
            )

    def _refuse_archives(self) -> None:
        is_zip = self.start.startswith(b"PK\3\4")
        if is_zip or self.start[257:263] in (b"ustar\0", b"ustar "):
            kind = "a binary file (zip)" if is_zip else "a tar archive"
            raise NotText(f"{self._path}: {kind}; if it holds logs, unpack it and name the folder")

    def _refuse_binary(self) -> None:
        if not self.start:
            raise Empty(self._path)
        sample = self.start[:65536].replace(b"\0", b"")
        controls = len(sample) - len(sample.translate(None, _BINARY_BYTES))
        if controls > max(2, 0.03 * len(sample)) or self.start.startswith(_BINARY_SIGNATURES):
            raise NotText(f"{self._path}: a binary file, not a log")


class _BlockFile(io.RawIOBase):
    """Lets a decompressor read from blocks, since a pipe cannot be wound back after a peek."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._blocks, b""))
        size = min(len(buffer), len(self._rest))
        buffer[:size], self._rest = self._rest[:size], self._rest[size:]
        return size


def in_blocks(data: bytes) -> Iterator[bytes]:
    return (data[start : start + BLOCK_SIZE] for start in range(0, len(data), BLOCK_SIZE))


def _peek(blocks: Iterator[bytes]) -> tuple[bytes, Iterator[bytes]]:
    first = next(blocks, b"")
    return first, chain([first] if first else [], blocks)


def _open_compressed(file: BinaryIO, kind: str) -> tuple[io.BufferedIOBase, type[Exception]]:
    """A reader, and what it raises for damaged data apart from OSError."""
    if kind == "gzip":
        import gzip
        import zlib

        return gzip.GzipFile(fileobj=file), zlib.error
    if kind == "bzip2":
        import bz2

        return bz2.BZ2File(file), OSError
    if kind == "xz":
        import lzma

        return lzma.LZMAFile(file), lzma.LZMAError
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd.ZstdFile(file), zstd.ZstdError


def _narrow(blocks: Iterator[bytes], encoding: str, bom: bytes) -> Iterator[bytes]:
    """UTF-16 and UTF-32 become UTF-8, and the byte order mark goes."""
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    for block in blocks:
        block, bom = block[len(bom) :], b""
        block = _narrow_appended(block) if encoding == "utf-8" else decoder.decode(block).encode()
        if block:
            yield block


def _narrow_appended(block: bytes) -> bytes:
    """PowerShell's `>>` appends UTF-16 to a file of any encoding."""
    if b"\0" not in block or b"\r\0\n\0" not in block:  # one byte is far quicker to seek
        return block
    return _WIDE_RUN.sub(lambda run: run[1][::2], block)
