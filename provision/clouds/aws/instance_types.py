"""Which instance types would satisfy a group, best first."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

from provision.clouds.aws.account import Account
from provision.clouds.aws.queries import Item, describe
from provision.errors import KeyPath, Problem, SpecError
from provision.spec import Gpus, GroupSpec, group_path
from provision.spec.values import suggest

# Two CPUs and 8 GiB each. No one of them is in every zone.
_SMALL_CPU_TYPES = ("m6i.large", "m7i.large", "m5.large", "t3.large")
_GPU_FAMILIES = ("g*", "p*")


@dataclass(frozen=True)
class InstanceType:
    name: str
    vcpus: int
    threads_per_core: int
    memory_mib: int
    gpus: Gpus | None
    flaw: str | None  # Why our software cannot run on it.
    has_efa: bool
    can_be_clustered: bool  # In a placement group.
    runs_on_xen: bool


class Catalog:
    """The part of a region's instance types that some groups might use."""

    def __init__(self, account: Account, groups: Sequence[GroupSpec], in_use: set[str]) -> None:
        self._account = account
        names = in_use | {name for group in groups for name in group.type}
        if any(not group.type and group.gpus for group in groups):
            names.update(_GPU_FAMILIES)
        if any(not group.type and not group.gpus for group in groups):
            names.update(_SMALL_CPU_TYPES)
        self._types = types_by_name(account, names)

    def choices(self, name: str, group: GroupSpec, in_use: str | None) -> list[InstanceType]:
        """The type in use comes first if the spec allows it, so that nothing is replaced."""
        if group.type:
            choices = self._named(group_path(name), group)
        elif group.gpus:
            choices = self._with_gpus(group_path(name), group.gpus)
        else:
            choices = [self._types[n] for n in (in_use, *_SMALL_CPU_TYPES) if n in self._types]
        return sorted(choices, key=lambda choice: choice.name != in_use)

    def _named(self, path: KeyPath, group: GroupSpec) -> list[InstanceType]:
        if problems := list(self._problems_with_names(path, group)):
            raise SpecError(problems)
        # A real type that this region lacks is only a choice that is not on offer.
        if choices := [self._types[name] for name in group.type if name in self._types]:
            return choices
        message = f"{self._account.region} does not offer {' or '.join(group.type)}."
        raise SpecError([Problem((*path, "type"), message, "Choose another type or region.")])

    def _problems_with_names(self, path: KeyPath, group: GroupSpec) -> Iterator[Problem]:
        for index, name in enumerate(group.type):
            key = (*path, "type", index) if len(group.type) > 1 else (*path, "type")
            found = self._types.get(name)
            if found is None:
                if name not in (known := self._names_in_any_region()):
                    close = get_close_matches(name, known, n=1)
                    cure = f"Did you mean {close[0]!r}?" if close else "Write it like g5.xlarge."
                    yield Problem(key, f"{name!r} is not an EC2 instance type.", cure)
            elif found.flaw:
                cure = "Choose an x86-64 type with whole NVIDIA GPUs, such as g5.xlarge, or none."
                yield Problem(key, f"{name} {found.flaw}, which is not supported.", cure)
            elif group.gpus and found.gpus not in group.gpus:
                yield Problem(
                    (*path, "gpus"),
                    f"{name} has {found.gpus or 'no GPU'}, not {_either(group.gpus)}.",
                    "Keep only one of `type` and `gpus`, or make them agree.",
                )

    def _with_gpus(self, path: KeyPath, wanted: Sequence[Gpus]) -> list[InstanceType]:
        usable = sorted(
            (found for found in self._types.values() if not found.flaw),
            key=lambda found: (found.vcpus, found.memory_mib, found.name),
        )
        if choices := [found for gpus in wanted for found in usable if found.gpus == gpus]:
            return choices
        offered = {found.gpus for found in usable if found.gpus}
        model = wanted[0].model
        if counts := sorted(gpus.count for gpus in offered if gpus.model == model):
            cure = f"Write {_either([Gpus(model, count) for count in counts])}."
        elif offered:
            cure = suggest(model, sorted({gpus.model for gpus in offered}))
        else:
            cure = "Choose another region."
        message = f"No instance type in {self._account.region} has {_either(wanted)}."
        raise SpecError([Problem((*path, "gpus"), message, cure)])

    def _names_in_any_region(self) -> list[str]:
        shape: Any = self._account.ec2.meta.service_model.shape_for("InstanceType")
        return list(shape.enum)


def types_by_name(account: Account, patterns: set[str]) -> dict[str, InstanceType]:
    if not patterns:
        return {}
    found = describe(account.ec2, "instance_types", {"instance-type": sorted(patterns)})
    return {item["InstanceType"]: _read_type(item) for item in found}


def _read_type(item: Item) -> InstanceType:
    gpu = next(iter(item.get("GpuInfo", {}).get("Gpus", [])), None)
    gpus = None
    if gpu:
        gpus = Gpus(re.sub(r"[^a-z0-9]+", "-", gpu["Name"].lower()), gpu.get("Count", 0))
    strategies = item.get("PlacementGroupInfo", {}).get("SupportedStrategies", [])
    return InstanceType(
        name=item["InstanceType"],
        vcpus=item["VCpuInfo"]["DefaultVCpus"],
        threads_per_core=item["VCpuInfo"].get("DefaultThreadsPerCore", 1),
        memory_mib=item["MemoryInfo"]["SizeInMiB"],
        gpus=gpus,
        flaw=_flaw(item["ProcessorInfo"]["SupportedArchitectures"], gpu),
        has_efa=item.get("NetworkInfo", {}).get("EfaSupported", False),
        can_be_clustered="cluster" in strategies,
        runs_on_xen=item.get("Hypervisor") == "xen",
    )


def _flaw(architectures: list[str], gpu: Item | None) -> str | None:
    if "x86_64" not in architectures:
        return "has an Arm processor" if "arm64" in architectures else "is a Mac"
    if gpu and gpu["Manufacturer"] != "NVIDIA":
        return f"has a GPU from {gpu['Manufacturer']}"
    # A slice of a GPU is listed with a count of 0, and needs another driver.
    if gpu and (not gpu.get("Count") or gpu.get("GpuPartitionSize", 1) < 1):
        return "has only a fraction of a GPU"
    return None


def _either(choices: Sequence[Gpus]) -> str:
    return " or ".join(str(gpus) for gpus in choices)
