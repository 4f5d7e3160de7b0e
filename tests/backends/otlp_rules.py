"""Decodes a request with OpenTelemetry's own classes, and holds it to profiles.proto's comments."""

from collections import Counter
from collections.abc import Iterable
from functools import cache
from typing import Any

from opentelemetry.proto.collector.profiles.v1development.profiles_service_pb2 import (
    ExportProfilesServiceRequest,
)
from opentelemetry.proto.profiles.v1development.profiles_pb2 import (
    Profile,
    ProfilesDictionary,
)

TABLES = ["mapping", "location", "function", "link", "string", "attribute", "stack"]


class Reader:
    """Notes which items of the dictionary are referred to."""

    def __init__(self, dictionary: ProfilesDictionary) -> None:
        self.tables = {name: getattr(dictionary, f"{name}_table") for name in TABLES}
        self.used = {name: {0} for name in TABLES}
        self.frames = cache(self.read_frames)

    def get(self, table: str, index: int) -> Any:
        assert 0 <= index < len(self.tables[table]), f"{table} {index} is missing"
        self.used[table].add(index)
        return self.tables[table][index]

    def attributes(self, indices: Iterable[int]) -> dict[str, str]:
        items = [self.get("attribute", index) for index in indices]
        found = {
            self.get("string", it.key_strindex): it.value.string_value for it in items
        }
        assert len(found) == len(items), "a key is repeated"
        return found

    def read_frames(self, index: int) -> list[str]:
        location = self.get("location", index)
        mapping = self.get("mapping", location.mapping_index)
        self.get("string", mapping.filename_strindex)
        self.attributes(mapping.attribute_indices)
        kind = self.attributes(location.attribute_indices).get("profile.frame.type")
        names = []
        for line in location.lines:
            function = self.get("function", line.function_index)
            self.get("string", function.filename_strindex)
            names.append(f"{self.get('string', function.name_strindex)} <{kind}>")
        return names

    def value_type(self, it: Any) -> str:
        indices = [it.type_strindex, it.unit_strindex]
        return ":".join(self.get("string", index) for index in indices)

    def profile(self, profile: Profile) -> dict[str, Any]:
        assert len(profile.profile_id) == 16 and any(profile.profile_id), "no ID"
        assert profile.samples, "an empty envelope"
        kind = self.value_type(profile.sample_type)
        period_type = self.value_type(profile.period_type)
        is_count = kind == "samples:count"
        stacks: Counter[str] = Counter()
        identities = set()
        for sample in profile.samples:
            assert len(sample.values) == 1 and not sample.timestamps_unix_nano
            identities.add((sample.stack_index, frozenset(sample.attribute_indices)))
            locations = self.get("stack", sample.stack_index).location_indices
            names = [name for index in locations for name in self.frames(index)]
            labels = self.attributes(sample.attribute_indices)
            names[:0] = [f"{key}={value}" for key, value in labels.items()]
            weight = sample.values[0] * (profile.period if is_count else 1)
            stacks[";".join(reversed(names))] += weight
        assert len(identities) == len(profile.samples), "samples are not combined"
        return {
            "type": f"{kind}:{period_type}",
            "time": profile.time_unix_nano,
            "duration": profile.duration_nano,
            "samples": sum(it.values[0] for it in profile.samples) if is_count else 0,
            "stacks": stacks,
        }

    def check_tables(self) -> None:
        for name, table in self.tables.items():
            values = [
                it if name == "string" else it.SerializeToString() for it in table
            ]
            assert values and not values[0], f"{name}_table starts with no zero value"
            assert len(set(values)) == len(values), f"{name}_table has duplicates"
            assert len(self.used[name]) == len(values), f"{name}_table has orphans"


def read(body: bytes) -> list[dict[str, Any]]:
    request = ExportProfilesServiceRequest.FromString(body)
    size = request.ByteSize()
    request.DiscardUnknownFields()
    assert request.ByteSize() == size, "it has fields that the protocol lacks"
    reader, profiles = Reader(request.dictionary), []
    for resource in request.resource_profiles:
        labels = {it.key: it.value.string_value for it in resource.resource.attributes}
        assert len(labels) == len(resource.resource.attributes), "a key is repeated"
        for scope in resource.scope_profiles:
            assert scope.scope.name == "collector"
            profiles += [
                reader.profile(it) | {"labels": labels} for it in scope.profiles
            ]
    reader.check_tables()
    return profiles
