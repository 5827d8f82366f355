"""The quickest plan that fits in memory, with no layer's amplification above the limit."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

from deeppool.errors import BadInput
from deeppool.planning import memory
from deeppool.planning.costs import Costs
from deeppool.planning.elimination import Table, minimise
from deeppool.planning.plan import Plan
from deeppool.planning.profile import Layer, Link, Profile
from deeppool.planning.samples import candidate_widths

DEFAULT_LIMIT = 2.0
_LARGEST_TABLE = 4096
# In microseconds for a byte: from next to nothing, to more than any time.
_PRICES = (1e-9, 1e3)
_BISECTIONS = 10
_UNUSED_LINK = Link(0, 1, 0, 1)


def best_plan(
    profile: Profile, devices: int, global_batch: int, limit: float = DEFAULT_LIMIT
) -> Plan:
    """Returns the quickest plan within the limit. It goes above that only to fit in memory."""
    require_limit(limit)
    costs = _costs(profile, devices, global_batch)
    choices = candidate_widths(devices, global_batch)
    capacity = math.inf if profile.memory_bytes is None else profile.memory_bytes

    def plan(widths: Sequence[int]) -> Plan:
        return plan_with(profile, devices, global_batch, widths, limit)

    for allowed in (limit, math.inf):
        search = functools.partial(_widths, profile, costs, choices, allowed)
        quick = plan(search(0))
        if quick.memory_bytes <= capacity:
            return quick
        lean = plan(search(_PRICES[1]))
        if lean.memory_bytes > capacity:
            continue
        # Memory gets the lowest price at which the cheapest plan fits.
        low, high = _PRICES
        for _ in range(_BISECTIONS):
            price = math.sqrt(low * high)
            found = plan(search(price))
            if found.memory_bytes <= capacity:
                high, lean = price, found
            else:
                low, quick = price, found
        # Like layers all widen at one price, though some of them might do.
        mixes = map(plan, _splices(lean.widths, quick.widths))
        return min(
            (mix for mix in mixes if mix.memory_bytes <= capacity and mix.amplification <= allowed),
            key=lambda mix: mix.step_ms,
        )
    raise BadInput(
        f"No plan fits: the leanest needs about {memory.as_text(lean.memory_bytes)} on a device, "
        f"which has {memory.as_text(capacity)}. Use a smaller global batch, or more devices."
    )


def data_parallel_plan(profile: Profile, devices: int, global_batch: int) -> Plan:
    widths = [min(devices, global_batch)] * len(profile.layers)
    return plan_with(profile, devices, global_batch, widths)


def plan_with(
    profile: Profile,
    devices: int,
    global_batch: int,
    widths: Sequence[int],
    limit: float | None = None,
) -> Plan:
    """Returns the plan, with its predicted times, for widths that are already chosen."""
    costs = _costs(profile, devices, global_batch)
    layers = [
        costs.price(layer, width, [widths[source.layer] for source in layer.inputs])
        for layer, width in zip(profile.layers, widths)
    ]
    peak = memory.peak(profile.layers, widths, global_batch)
    return Plan(profile.model, devices, global_batch, limit, layers, peak)


def require_limit(limit: float) -> None:
    if not limit >= 1:
        raise BadInput(
            f"The amplification limit must be at least 1, which is one GPU's own; got {limit:g}."
        )


def _costs(profile: Profile, devices: int, global_batch: int) -> Costs:
    if min(devices, global_batch) < 1:
        raise BadInput("The number of GPUs and the global batch must each be at least 1.")
    if profile.link is None and min(devices, global_batch) > 1:
        raise BadInput(
            "This profile was measured on one device, so it has no link. "
            "Give one: plan.py takes --bandwidth and --latency."
        )
    return Costs(profile.link or _UNUSED_LINK, global_batch)


def _splices(first: list[int], second: list[int]) -> Iterator[list[int]]:
    for cut in range(len(first)):
        yield first[:cut] + second[cut:]
        yield second[:cut] + first[cut:]


def _widths(
    profile: Profile, costs: Costs, choices: list[int], limit: float, price: float
) -> list[int]:
    """Minimises the time, plus `price` microseconds for each byte that rank 0 keeps."""
    tables = []
    for position, layer in enumerate(profile.layers):
        if len(choices) ** (len(layer.inputs) + 1) <= _LARGEST_TABLE:
            tables.append(_whole_table(position, layer, costs, choices, limit))
        else:
            tables += _table_per_input(position, layer, costs, choices, limit)
        if price:
            tables += _memory_tables(position, layer, costs.global_batch, choices, price)
    return [width for _, width in sorted(minimise(tables, choices).items())]


def _memory_tables(
    position: int, layer: Layer, global_batch: int, choices: list[int], price: float
) -> Iterator[Table]:
    yield Table((position,), {(w,): price * memory.saved(layer, w, global_batch) for w in choices})
    for source in layer.inputs:
        pairs = itertools.product(choices, repeat=2)
        sizes: dict[tuple[int, ...], float] = {
            (before, after): price * memory.moved(source, before, after, global_batch)
            for before, after in pairs
        }
        yield Table((source.layer, position), sizes)


def _whole_table(
    position: int, layer: Layer, costs: Costs, choices: list[int], limit: float
) -> Table:
    times = {}
    for widths in itertools.product(choices, repeat=len(layer.inputs) + 1):
        priced = costs.price(layer, widths[0], widths[1:])
        if priced.amplification <= limit:
            times[widths] = priced.time_us
    return Table((position, *(source.layer for source in layer.inputs)), times)


def _table_per_input(
    position: int, layer: Layer, costs: Costs, choices: list[int], limit: float
) -> list[Table]:
    """Splits the cost of a join of many inputs, giving each move an equal part of the allowance."""
    own = {width: costs.compute(layer, width) + costs.sync(layer, width) for width in choices}
    tables = [Table((position,), {(width,): time for width, time in own.items()})]
    for source in layer.inputs:
        times: dict[tuple[int, ...], float] = {}
        for width, before in itertools.product(choices, repeat=2):
            move = costs.move(source, before, width)
            if costs.amplification(layer, width, own[width] + len(layer.inputs) * move) <= limit:
                times[width, before] = move
        tables.append(Table((position, source.layer), times))
    return tables
