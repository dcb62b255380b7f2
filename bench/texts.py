"""The inputs of the MapReduce races. Each is the same in every run."""

import base64
import gzip
import random
import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

MB = 1_000_000
# By Heaps' law, the distinct words of a natural text grow with its length to about this power.
HEAPS_EXPONENT = 0.6
LETTERS = bytes.maketrans(b"0123456789", b"qwxzjkvbpy")


def text(corpus: Path, at_least: int) -> Iterator[bytes]:
    """Copies of the corpus, whose rarest words are varied so that new words keep coming."""
    first = corpus.read_bytes()
    first = gzip.decompress(first) if corpus.suffix == ".gz" else first
    if not first.strip():
        sys.exit(f"{corpus} is empty; name a few megabytes of text with --corpus")
    counts, source = Counter(first.split()), random.Random(1)
    cuts = [it.end() for it in re.finditer(rb"\S+", first) if counts[it[0]] == 1]
    pieces = [first[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]
    # For each rare word, the endings that it has had.
    endings = [[b""] for _ in cuts]
    written, copies = len(first), 1
    yield first
    while written < at_least:
        new = len(counts) * ((copies + 1) ** HEAPS_EXPONENT - copies**HEAPS_EXPONENT)
        ending, chosen = str(copies).encode().translate(LETTERS), []
        for known in endings:
            is_new = source.random() * len(cuts) < new
            known += [ending] * is_new
            chosen.append(ending if is_new else source.choice(known))
        copy = b"".join(it + end for it, end in zip(pieces, [*chosen, b""], strict=True))
        written, copies = written + len(copy), copies + 1
        yield copy


def records(size: int, payload_seed: int = 0, tag: bytes = b"") -> Iterator[bytes]:
    """Lines of 100 bytes: a key with 60 random bits, a tab, the tag, and more random text.

    The keys are the same whatever the seed of the rest.
    """
    keys, payloads, count = random.Random(-1), random.Random(2 + payload_seed), MB // 100
    for _ in range(size // MB):
        lines = bytearray(base64.b64encode(payloads.randbytes(MB * 3 // 4)))
        for column in range(10):
            lines[column::100] = base64.b64encode(keys.randbytes(count * 3 // 4))
        for column, byte in enumerate(b"\t" + tag, start=10):
            lines[column::100] = bytes([byte]) * count
        lines[99::100] = b"\n" * count
        yield bytes(lines)


def write(path: Path, parts: Iterator[bytes]) -> Path:
    with path.open("wb") as file:
        file.writelines(parts)
    return path
