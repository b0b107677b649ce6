"""A large plain file is read out of order on two cores, and must give what one pass gives."""

import errno
import gzip
import io
import os
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from firstfault.logs.reading import streams
from firstfault.logs.reading.logs import read_logs
from firstfault.logs.scanning.line_counts import LineCounter
from tests.logs.samples import ANCHORS, QUICK, TEXT, TRACEBACK, texts

STEPS = "".join(f"step {n} loss {1 / (n + 1):.{n % 7}f} of a long run\n" for n in range(20_000))
BARS = "\r 5%|#| 5/99 [00:01<00:09, 1it/s]" * 9000 + "\n"


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(streams, "BLOCK_SIZE", 16 * 1024)


def read(path, **options):
    (log,) = read_logs([str(path)], ANCHORS, **options).logs
    return log


def numbered(log):
    return [(line.number, line.text) for line in log.lines]


@pytest.mark.parametrize(
    "middle",
    [
        b"",
        BARS.encode(),
        b"x" * 300_000 + b"\n",
        b"a\n" * 90_000,
        b"ValueError: retrying\n" * 30_000,
        "appended by PowerShell\r\n".encode("utf-16-le") * 9000,
    ],
    ids=["plain", "bars", "long-line", "tiny-lines", "flood", "utf-16"],
)
def test_a_plain_file_gives_the_lines_of_one_that_is_read_in_order(tmp_path, middle):
    before = (5 * STEPS).encode() + middle + STEPS.encode()
    data = before + (TEXT + STEPS + "the end, with no line feed").encode()
    (tmp_path / "a.log").write_bytes(data)
    (tmp_path / "a.log.gz").write_bytes(gzip.compress(data, 1))
    sizes = []
    found = numbered(read(tmp_path / "a.log", progress=lambda _, done, __: sizes.append(done)))
    assert (before.count(b"\n") + 1, TRACEBACK[0]) in found
    assert found[-1] == (data.count(b"\n") + 1, "the end, with no line feed")
    assert found[-1100:] == numbered(read(tmp_path / "a.log.gz"))[-1100:]
    assert sizes == sorted(sizes) and sizes[-1] == len(data)


def test_standard_input_that_is_no_real_file_is_read_in_order(monkeypatch):
    data = (5 * STEPS + TEXT).encode()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
    assert numbered(read("-"))[-1] == (data.count(b"\n"), TRACEBACK[-1])


def test_a_read_that_fails_ends_the_log_with_one_warning(tmp_path, monkeypatch):
    (tmp_path / "a.log").write_text(5 * STEPS + TEXT + 3 * STEPS + "KeyError: 'late'\n")
    bad, pread = 6 * len(STEPS), os.pread

    def failing(descriptor, size, start):
        if size >= streams.BLOCK_SIZE and bad < start < bad + 20 * size:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        return pread(descriptor, size, start)

    monkeypatch.setattr(os, "pread", failing)
    log = read(tmp_path / "a.log")
    assert TRACEBACK[-1] in texts(log.lines)
    assert "KeyError: 'late'" not in texts(log.lines)
    (warning,) = log.warnings
    assert "cannot be read (input/output error) past 4.0" in warning


def test_a_log_that_is_emptied_while_it_is_read_keeps_what_was_found(tmp_path):
    path = tmp_path / "a.log"
    path.write_text(4 * STEPS + TEXT + 8 * STEPS)

    def rotate(_, done, __):
        if done > 10 * len(STEPS):
            path.write_text("")

    log = read(path, progress=rotate)
    assert TRACEBACK[-1] in texts(log.lines)
    (warning,) = log.warnings
    assert "cut short meanwhile" in warning


@QUICK
@given(st.lists(st.tuples(st.integers(20, 90), st.integers(0, 300)), max_size=6))
def test_the_count_of_lines_is_exact_however_their_length_changes(stretches):
    counter = LineCounter()
    for width, lines in stretches:
        for extra in range(10):
            assert counter.count((b"x" * width + b"\n") * lines + b"y" * extra) == lines
