"""Takes a push request as Pyroscope does, with its default limits.

The rules are those of its pkg/distributor/distributor.go and pkg/validation.
"""

import gzip
import re
import time
from collections import Counter, defaultdict
from typing import Any

BURST_BYTES = 2 << 20
MAX_PROFILE_BYTES = 4 << 20
MAX_SAMPLES = 16_000
MAX_DEPTH = 1000
MAX_LABELS = 30
MAX_NAME_BYTES = 1024
MAX_VALUE_BYTES = 2048
OLDEST_SECONDS = 3600
NEWEST_SECONDS = 600
NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_]*")

Fields = dict[int, list[Any]]


def varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] & 128:
        value, shift, at = value | (data[at] & 127) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1


def fields(message: bytes) -> Fields:
    found: Fields = defaultdict(list)
    at = 0
    while at < len(message):
        key, at = varint(message, at)
        value, at = varint(message, at)
        assert key & 7 in (0, 2), "a wire type that neither message has"
        found[key >> 3].append(message[at : at + value] if key & 7 else value)
        at += value if key & 7 else 0
    return found


def number(message: Fields, field: int) -> int:
    return int(message[field][-1]) if message[field] else 0


def numbers(message: Fields, field: int) -> list[int]:
    packed, at, values = b"".join(message[field]), 0, []
    while at < len(packed):
        value, at = varint(packed, at)
        values.append(value)
    return values


def by_id(messages: list[bytes]) -> dict[int, Fields]:
    table = {number(it, 1): it for it in map(fields, messages)}
    assert 0 not in table and len(table) == len(messages), "an ID is 0, or repeated"
    return table


def check_labels(labels: list[tuple[str, str]]) -> None:
    named = dict(labels)
    assert len(named) == len(labels) <= MAX_LABELS, "duplicate or too many labels"
    assert NAME.fullmatch(named.get("__name__", "")), "invalid metric name"
    assert named.get("service_name"), "service name is not provided"
    for name, value in labels:
        assert NAME.fullmatch(name) and len(name) <= MAX_NAME_BYTES, name
        assert len(value.encode()) <= MAX_VALUE_BYTES, name


def read_profile(raw: bytes, labels: list[tuple[str, str]]) -> dict[str, Any]:
    profile = fields(raw)
    strings = [it.decode() for it in profile[6]]
    assert strings[0] == "" and len(raw) <= MAX_PROFILE_BYTES
    assert 0 < len(profile[2]) <= MAX_SAMPLES, "too many samples"
    age = time.time() - number(profile, 9) / 1e9
    assert -NEWEST_SECONDS < age < OLDEST_SECONDS, "outside the ingestion window"
    types = [
        f"{strings[number(it, 1)]}:{strings[number(it, 2)]}"
        for it in map(fields, profile[1] + profile[11])
    ]
    assert "-" not in "".join(types), "sample type contains -"
    mappings, locations, functions = (by_id(profile[field]) for field in (3, 4, 5))
    assert all(number(it, 2) in {0, *mappings} for it in locations.values())
    names = {
        id: [strings[number(functions[number(fields(it), 1)], 2)] for it in place[4]]
        for id, place in locations.items()
    }
    stacks: Counter[str] = Counter()
    samples = 0
    for sample in map(fields, profile[2]):
        own = [
            (strings[number(it, 1)], strings[number(it, 2)])
            for it in map(fields, sample[3])
        ]
        # Each set of a sample's labels is a series.
        check_labels(labels + own)
        stack, (count, amount) = numbers(sample, 1), numbers(sample, 2)
        assert len(stack) <= MAX_DEPTH, "it would be cut"
        frames = [f"{key}={value}" for key, value in own]
        frames += [name for id in stack for name in names[id]]
        stacks[";".join(reversed(frames))] += amount
        samples += count
    return {
        "labels": dict(labels),
        "type": ":".join([dict(labels)["__name__"], *types[1:]]),
        "time": number(profile, 9),
        "duration": number(profile, 10),
        "samples": samples,
        "stacks": stacks,
    }


def read(body: bytes) -> list[dict[str, Any]]:
    profiles, size = [], 0
    for series in map(fields, fields(body)[1]):
        pairs = map(fields, series[1])
        labels = [(b"".join(it[1]).decode(), b"".join(it[2]).decode()) for it in pairs]
        size += sum(len(name) + len(value) for name, value in labels)
        for sample in map(fields, series[2]):
            raw = gzip.decompress(sample[1][0])
            size += len(raw)
            profiles.append(read_profile(raw, labels))
    assert profiles, "no profiles received"
    assert size <= BURST_BYTES, "beyond the burst, so the rate limit never lets it pass"
    return profiles
