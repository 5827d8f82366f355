"""Decides the image, the zone and each group's type. Creates nothing."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from provision.clouds.aws.account import Account
from provision.clouds.aws.images import Image, find_image
from provision.clouds.aws.instance_types import Catalog, InstanceType
from provision.clouds.aws.queries import describe
from provision.clouds.aws.subnets import default_subnets, given_subnet
from provision.clouds.base import Machine, Offer, Shape, SoldOut
from provision.clouds.groups import markets, sold_out_for
from provision.errors import NoCapacityError, Problem, SpecError
from provision.spec import FRONTEND, AwsSpec, ClusterSpec, group_path
from provision.spec.values import suggest


class Choice(NamedTuple):
    type: InstanceType
    spot: bool


Choices = Mapping[str, list[Choice]]


def find_offer(
    account: Account,
    settings: AwsSpec,
    spec: ClusterSpec,
    existing: Sequence[Machine],
    home_zone: str | None,
    sold_out: Collection[SoldOut],
) -> Offer:
    alive = [machine for machine in existing if machine.state != "terminated"]
    alive.sort(key=lambda machine: machine.generation)  # In a mixed group, the newest counts.
    in_use = {machine.group: machine.shape.type for machine in alive}
    problems: list[Problem] = []
    with _collecting(problems):
        image = find_image(account, spec)
        problems.extend(_small_disks(spec, image))
    catalog = Catalog(account, list(spec.groups.values()), set(in_use.values()))
    choices = {}
    for name, group in spec.groups.items():
        with _collecting(problems):
            types = catalog.choices(name, group, in_use.get(name))
            choices[name] = [Choice(each, spot) for spot in markets(group) for each in types]
    with _collecting(problems):
        zones = _allowed_zones(account, settings, alive, home_zone)
    if problems:
        raise SpecError(problems)

    offered = _offered(account, zones, choices, in_use)
    spent = {group: sold_out_for(group, sold_out, alive) for group in choices}
    first_offered = {
        zone: _first_choices(spec, choices, offered[zone], zone, spent) for zone in zones
    }
    fitting = [zone for zone in zones if len(first_offered[zone]) == len(choices)]
    if not fitting and sold_out:
        raise _all_sold_out(sold_out)
    if not fitting:
        raise SpecError(_why_no_zone(choices, first_offered))
    by_weight = sorted(choices, key=lambda group: group == FRONTEND)
    zone = min(fitting, key=lambda z: [choices[g].index(first_offered[z][g]) for g in by_weight])
    shapes = {
        name: Shape(best.name, best.gpus, spec.groups[name].disk, image.name, image.user, spot=spot)
        for name, (best, spot) in first_offered[zone].items()
    }
    return Offer(zone, image.id, shapes)


@contextmanager
def _collecting(problems: list[Problem]) -> Iterator[None]:
    try:
        yield
    except SpecError as error:
        problems.extend(error.problems)


def _small_disks(spec: ClusterSpec, image: Image) -> Iterator[Problem]:
    for name, group in spec.groups.items():
        if group.disk < image.size_gb:
            yield Problem(
                (*group_path(name), "disk"),
                f"{group.disk}GB cannot hold the image {image.name}.",
                f"Ask for more than {image.size_gb}GB.",
            )


def _allowed_zones(
    account: Account, settings: AwsSpec, alive: Sequence[Machine], home_zone: str | None
) -> list[str]:
    """In order of preference."""
    zones = list(settings.zones)
    if home_zone and alive and alive[0].zone != home_zone:
        message = f"The kept home is in {home_zone}, but the machines are in {alive[0].zone}."
        raise SpecError([Problem(("home",), message, "Destroy the cluster first.")])
    if settings.subnet:
        subnet = given_subnet(account, settings.subnet)
        if home_zone not in (None, subnet.zone):
            message = f"{subnet.id} is in {subnet.zone}, but the kept home is in {home_zone}."
            raise SpecError([Problem(("cloud", "subnet"), message, "Name a subnet there.")])
        _check_subnet_is_unchanged(account, subnet.id, alive)
        return _pinned(subnet.zone, f"{subnet.id} is", zones)
    if alive:
        return _pinned(alive[0].zone, "the cluster's machines are", zones)
    if home_zone:
        return _pinned(home_zone, "the kept home is", zones)
    # Local Zones and the like lack most types and disks.
    filters = {"state": "available", "zone-type": "availability-zone"}
    real = sorted(z["ZoneName"] for z in describe(account.ec2, "availability_zones", filters))
    if problems := [
        Problem(("cloud", "zones"), f"{z} is not a zone of {account.region}.", suggest(z, real))
        for z in zones
        if z not in real
    ]:
        raise SpecError(problems)
    if zones:
        return zones
    defaults = default_subnets(account)
    return sorted(real, key=lambda zone: zone not in defaults)


def _pinned(zone: str, what_is: str, asked_for: list[str]) -> list[str]:
    if asked_for and zone not in asked_for:
        message = f"This leaves out {zone}, where {what_is}."
        raise SpecError([Problem(("cloud", "zones"), message, "Add it, or leave this key out.")])
    return [zone]


def _check_subnet_is_unchanged(account: Account, subnet_id: str, alive: Sequence[Machine]) -> None:
    found = describe(account.ec2, "instances", {"instance-id": alive[0].id}) if alive else []
    if found and (current := found[0].get("SubnetId")) not in (None, subnet_id):
        message = f"The cluster's machines are in {current}, and cannot move."
        cure = f"Write {current}, or destroy the cluster first."
        raise SpecError([Problem(("cloud", "subnet"), message, cure)])


def _offered(
    account: Account, zones: list[str], choices: Choices, in_use: Mapping[str, str]
) -> dict[str, set[str]]:
    """The names of types, by zone."""
    names = sorted({choice.type.name for group in choices.values() for choice in group})
    offerings = describe(
        account.ec2,
        "instance_type_offerings",
        {"instance-type": names, "location": zones},
        LocationType="availability-zone",
    )
    # A cluster keeps working on a type that has been withdrawn since.
    offered = {zone: set(in_use.values()) for zone in zones}
    for item in offerings:
        offered[item["Location"]].add(item["InstanceType"])
    return offered


def _first_choices(
    spec: ClusterSpec,
    choices: Choices,
    offered: set[str],
    zone: str,
    sold_out: Mapping[str, set[SoldOut]],
) -> dict[str, Choice]:
    """In one zone, for each group that has any."""
    first = {}
    for group, own in choices.items():
        # `gpus` alone means the cheapest type. Larger ones with the same GPUs cost several times
        # as much, so a failover takes them only if they are listed.
        spent_gpus = set()
        spent = {(each.type, each.spot) for each in sold_out[group] if each.zone == zone}
        for found, spot in own:
            if (found.name, spot) in spent:
                if found.gpus and not spec.groups[group].type:
                    spent_gpus.add((found.gpus, spot))
            elif found.name in offered and (found.gpus, spot) not in spent_gpus:
                first[group] = Choice(found, spot)
                break
    return first


def _all_sold_out(sold_out: Collection[SoldOut]) -> NoCapacityError:
    zones: dict[str, list[str]] = {}
    for each in sold_out:
        zones.setdefault("spot " * each.spot + each.type, []).append(each.zone)
    tried = "; ".join(f"{name} in {', '.join(sorted(where))}" for name, where in zones.items())
    return NoCapacityError(
        f"AWS has none of the choices to spare: {tried}.",
        "Try again later, list more in `type` or `gpus`, or choose another region.",
    )


def _why_no_zone(
    choices: Choices, first_offered: Mapping[str, Mapping[str, Choice]]
) -> list[Problem]:
    names = {
        group: " or ".join(dict.fromkeys(choice.type.name for choice in own))
        for group, own in choices.items()
    }
    homes = {g: [zone for zone, found in first_offered.items() if g in found] for g in choices}
    cure = "Choose other types, zones or another region."
    if homeless := [group for group in choices if not homes[group]]:
        zones = ", ".join(first_offered)
        return [
            Problem(
                (*group_path(group), "type"), f"{names[group]} is not offered in {zones}.", cure
            )
            for group in homeless
        ]
    where = "; ".join(f"{names[group]} in {', '.join(homes[group])}" for group in choices)
    return [Problem(("compute",), f"No one zone offers every type: {where}.", cure)]
