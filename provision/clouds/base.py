"""What every cloud offers to the lifecycle."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, Protocol, runtime_checkable

from provision.spec import CloudSpec, ClusterSpec, Gpus, MirrorsSpec, node_name

# "terminated" covers a machine that is on its way out, too.
MachineState = Literal["pending", "running", "stopping", "stopped", "terminated"]


@dataclass(frozen=True)
class Identity:
    """Which cluster a resource belongs to. Names repeat; ids do not."""

    name: str
    id: str
    owner: str

    @property
    def slug(self) -> str:
        """The name for resources that need a unique one."""
        return f"provision-{self.name}-{self.id}"


@dataclass(frozen=True)
class Shape:
    """What the machines of one group are like."""

    type: str
    gpus: Gpus | None
    disk_gb: int
    image: str  # As the spec names it, so that a newer build of it is no change.
    user: str
    disk_type: str | None = None  # As the spec names it.
    spot: bool = False  # The cloud may delete it at any time.

    def __str__(self) -> str:
        hardware = f"{self.type} with {self.gpus}" if self.gpus else self.type
        return f"spot {hardware}" if self.spot else hardware


@dataclass(frozen=True)
class MachineSize:
    """As the cloud advertises it. The system itself sees a little less memory."""

    vcpus: int
    threads_per_core: int
    memory_mib: int


@dataclass(frozen=True)
class Offer:
    """How a cloud would fill a spec."""

    zone: str
    image_id: str
    shapes: Mapping[str, Shape]  # For every one of `ClusterSpec.groups`.
    # By group, a `BakedImage.id` to start new machines from. `look_up` leaves it to its caller.
    baked: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Launch:
    """Machines of one group that are made together, all or none."""

    group: str
    numbers: tuple[int, ...]
    # Tells a repeat of a launch, which must make nothing new, from a replacement of its machines.
    generation: int
    shape: Shape
    # A shell script to run as root at first boot, without SSH. It may be run again at later boots.
    boot_script: str | None = None


@dataclass(frozen=True)
class Machine:
    id: str
    group: str
    number: int
    generation: int
    shape: Shape
    state: MachineState
    zone: str
    private_address: str | None  # Either address may be missing for a while after launch.
    public_address: str | None  # The one that this computer dials.
    created: datetime | None = None
    can_stop: bool = True  # If not, `pause` refuses it, and powering off deletes it.

    @property
    def node(self) -> str:
        return node_name(self.group, self.number)


@dataclass(frozen=True)
class Resource:
    """Anything that a cluster has in a cloud."""

    kind: str
    id: str

    def __str__(self) -> str:
        return f"{self.kind} {self.id}"


@dataclass(frozen=True)
class SoldOut:
    """A kind of machine that could not be had in a zone."""

    zone: str
    type: str
    gpus: Gpus | None
    spot: bool = False

    @classmethod
    def of(cls, zone: str, shape: Shape) -> "SoldOut":
        return cls(zone, shape.type, shape.gpus, shape.spot)


@dataclass(frozen=True)
class Check:
    """Something that a launch needs, as far as it can be known without creating anything."""

    name: str  # Such as "permissions" or "GPU quota".
    passed: bool | None  # None if it could not be found out.
    detail: str
    cure: str = ""
    group: str | None = None  # Set where another type or zone for this group might pass.


@dataclass(frozen=True)
class HomeDisk:
    """A disk that outlives its cluster. It belongs to a name and an owner, not to an id."""

    id: str
    name: str
    zone: str
    size_gb: int
    created: datetime | None = None


@dataclass(frozen=True)
class BakedImage:
    """A disk with software installed. It belongs to an owner, and outlives every cluster."""

    id: str
    key: str  # Stands for the software: at most 24 lower-case letters and digits.
    system: str  # The `Shape.image` that it was made from.
    disk_gb: int  # The smallest disk that can start from it.
    stored_gb: float
    settings: CloudSpec  # Opens the cloud in which it can be deleted.
    created: datetime | None = None
    ready: bool = True  # Otherwise it is still being made, or has failed.
    hourly_price: float | None = None  # Of its storage, in US dollars. None is unknown.


@dataclass(frozen=True)
class Sighting:
    """What the caller has under one name in one place."""

    name: str
    settings: CloudSpec  # Opens the cloud in which the rest can be destroyed.
    identity: Identity | None  # None where only a kept home is left.
    machines: Sequence[Machine]
    home_disk: HomeDisk | None


class Prices(Protocol):
    """On-demand list prices in US dollars an hour. None is unknown. Only `refresh` goes online."""

    @property
    def date(self) -> str:
        """When the prices were read, as YYYY-MM-DD."""

    def machine(self, shape: Shape, zone: str) -> float | None:
        """A running machine with its GPUs and public address, without its disk.

        Spot prices move, so for a spot shape this is the on-demand price: the most it can cost.
        """

    def disk(self, size_gb: int, disk_type: str | None, zone: str) -> float | None: ...

    def refresh(self) -> None:
        """Reads today's prices for this region from the vendor, and keeps them for later runs."""


class HomeDisks(Protocol):
    """The caller's kept homes. They are not among a cluster's `resources`."""

    def find(self, name: str) -> HomeDisk | None: ...

    def create(self, cluster: Identity, zone: str, size_gb: int) -> HomeDisk:
        """Makes an encrypted disk, unless this name has one."""

    def attach(self, disk: HomeDisk, frontend: Machine) -> str | None:
        """Waits until it is attached, and so that it survives the machine.

        Returns its device's path on the frontend, or None if the cloud has mounted it as /home.
        """

    def delete(self, disk: HomeDisk) -> None:
        """Waits until it is gone."""


class Images(Protocol):
    """The caller's baked images. They are not among a cluster's `resources`."""

    def find(self, key: str) -> BakedImage | None:
        """Only one that is ready, and that this cloud's machines can start from."""

    def survey(self, *, everywhere: bool = False) -> list[BakedImage]:
        """Ready or not, oldest first. `everywhere` adds those of the other regions."""

    def create(self, machine: Machine, key: str) -> BakedImage:
        """Copies a stopped machine's disk, unless this key has an image. Waits until ready."""

    def delete(self, image: BakedImage) -> None:
        """Waits until it is gone, with all that stores it."""


@runtime_checkable
class Delegating(Protocol):
    """A cloud whose frontend can launch and delete its own cluster's compute nodes.

    Where a group `needs_launcher`, `prepare` makes the frontend's identity and `launch` gives it to
    a new frontend. Otherwise `prepare` takes its rights away. `destroy` removes it. On the frontend
    it is good for `machines` and `powered_itself_off`, and for `launch` and `delete` of compute
    nodes.
    """

    def size(self, shape: Shape, zone: str) -> MachineSize:
        """For telling Slurm of nodes that do not exist yet."""

    def empower(self, cluster: Identity, frontend: Machine) -> bool:
        """Gives the identity to a frontend that lacks it. False if it must be stopped first."""

    def powered_itself_off(self, machine: Machine) -> bool:
        """Of one that has just gone. False if it was preempted, or the cloud does not say."""


class Cloud(Protocol):
    """Every method may be repeated, and may raise a `CloudError`, never an SDK's own error.

    A mistake in the spec, such as an unknown machine type, is a `SpecError`.
    """

    @property
    def place(self) -> str:
        """Where this is, for messages: "AWS us-west-2"."""

    @property
    def settings(self) -> CloudSpec:
        """The spec's `cloud`, with what came from the environment, such as the region, pinned."""

    @property
    def prices(self) -> Prices: ...

    @property
    def home_disks(self) -> HomeDisks: ...

    @property
    def images(self) -> Images: ...

    def owner(self) -> str:
        """The caller's principal, which stays the same from one login to the next."""

    def clusters(self, name: str) -> list[Identity]:
        """The caller's own clusters of this name that have any resource left."""

    def survey(self) -> list[Sighting]:
        """All the caller's clusters and kept homes, in every region."""

    def look_up(
        self,
        spec: ClusterSpec,
        existing: Sequence[Machine],
        *,
        zone: str | None = None,
        sold_out: Collection[SoldOut] = (),
    ) -> Offer:
        """Creates nothing. Keeps to the zone of `existing`, and to their types where allowed.

        Every zone is tried for a type before the next type is, and every type as spot before any
        on demand. Raises `NoCapacityError` when `sold_out` leaves nothing.
        """

    def checks(
        self, cluster: Identity, spec: ClusterSpec, offer: Offer, launches: Sequence[Launch]
    ) -> list[Check]:
        """Permissions and quota for these launches. Creates nothing."""

    def mirrors(self, spec: ClusterSpec) -> MirrorsSpec:
        """The spec's mirrors, plus any that this cloud's machines need."""

    def prepare(self, cluster: Identity, spec: ClusterSpec, offer: Offer, public_key: str) -> None:
        """Converges on what machines need: network, firewall rules and login key."""

    def launch(
        self, cluster: Identity, spec: ClusterSpec, offer: Offer, launch: Launch, public_key: str
    ) -> list[Machine]:
        """Does not wait for boot. A repeat returns the first call's machines, even if dead.

        Different groups are launched from different threads at once.
        """

    def machines(self, cluster: Identity) -> list[Machine]:
        """May lag behind `launch`, and may include terminated machines."""

    def pause(self, machines: Sequence[Machine]) -> None:
        """Stops running machines, keeping their disks, without waiting for it."""

    def resume(self, machines: Sequence[Machine]) -> None:
        """Starts stopped machines, without waiting for boot. May raise `NoCapacityError`."""

    def reshape(self, machine: Machine, shape: Shape) -> None:
        """Gives a stopped machine another type and GPUs, keeping its disk."""

    def delete(self, machines: Sequence[Machine]) -> None:
        """Terminates machines with their disks. One that is already gone is no error."""

    def resources(self, cluster: Identity) -> list[Resource]:
        """Everything of the cluster's that still exists."""

    def destroy(self, cluster: Identity) -> None:
        """Removes all of `resources` and waits for it. Tries everything before it raises."""
