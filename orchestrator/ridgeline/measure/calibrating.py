"""Which probes a device needs: those that `calibrate` asks for, and those that a sweep runs first."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any

from pydantic import Field

from ridgeline.core.errors import RidgelineError, choices
from ridgeline.core.records import Machine
from ridgeline.core.values import Listed, Seconds, Word, distinct
from ridgeline.measure.planning.plan import Point
from ridgeline.measure.planning.spec import Selection
from ridgeline.measure.planning.targets import bindings_for, check_bindings, select
from ridgeline.stats.contention import busy_above
from ridgeline.stats.work import arithmetic_of
from ridgeline_agents import probes
from ridgeline_agents.protocol.devices import Device, RuntimeBinding, device_id
from ridgeline_agents.protocol.enums import DeviceKind, Precision, Probe
from ridgeline_agents.protocol.files import digest
from ridgeline_agents.protocol.settings import Settings
from ridgeline_agents.protocol.tasks import ProbeJob

# Building TensorRT's engines for a whole curve takes minutes.
TIMEOUT_S = 900
# Ten times what a probe takes on a slow CPU.
CPU_TIMEOUT_S = 120
BY_PRECISION = (Probe.COMPUTE, Probe.LAYERS)


class CalibrationSpec(Selection):
    """With `sustained`, the rate is also followed for so many seconds."""

    probe: Listed[Word] = []
    sustained: Annotated[Seconds, Field(ge=0, le=86_400)] = 0

    @property
    def runtimes(self) -> frozenset[str]:
        """Those that it may use."""
        named = self.runtime_names or ["onnxruntime"]
        return frozenset(named + ["opencl"] * ("opencl" in self.probe))


@dataclass(frozen=True)
class ProbePoint:
    machine: Machine
    device: Device
    binding: RuntimeBinding
    job: ProbeJob

    @property
    def name(self) -> str:
        return f"{self.job.probe} {self.job.settings.precision}" if self.job.probe in BY_PRECISION else self.job.probe

    def row(self, point_id: str) -> dict[str, Any]:
        """For the queue."""
        return dict.fromkeys(("model", "model_sha256", "model_location", "workload")) | {
            "id": point_id,
            "machine_id": self.machine.id,
            "device_id": device_id(self.machine.id, self.device.key),
            "synthetic": True,
            "settings": asdict(self.job.settings),
            "fingerprint": "",
            "job": asdict(self.job),
            "notes": [],
            "probe": self.name,
            "turn": -1.0,  # before any trial, so that results are placed as they come
        }


def binding_key(binding: RuntimeBinding) -> str:
    return f"{binding.runtime}/{binding.provider or ''}/{binding.python or ''}"


def conditions(device: Device, binding: RuntimeBinding) -> str:
    """Ceilings are stale once this changes."""
    return digest([device.driver, binding.version, device.cores, device.quota, probes.EDITION])[:20]


def _probes_for(device: Device, binding: RuntimeBinding, wanted: Sequence[str]) -> list[str]:
    if not binding.formats:
        return ["opencl"]
    if "onnx" not in binding.formats:
        return []
    unfit = ("opencl", "transfer") if device.kind == "cpu" else ("opencl",)
    return [name for name in wanted if name not in unfit]


def probe_points(
    machine: Machine,
    device: Device,
    binding: RuntimeBinding,
    wanted: Sequence[str],
    precisions: Sequence[str],
    seconds: float = 0,
) -> Iterator[ProbePoint]:
    """Compute and layers are probed in the device's plainest precision and in `precisions`; the rest in the first."""
    offered = device.precisions(binding)
    plainest = offered[0]
    for_compute = [name for name in distinct([plainest, *map(arithmetic_of, precisions)]) if name in offered]
    settings = Settings(
        binding.runtime, batch=1, threads=device.cores, provider=binding.provider, python=binding.python
    )
    for probe in _probes_for(device, binding, wanted):
        for precision in for_compute if probe in BY_PRECISION else [plainest]:
            job = ProbeJob(
                device_key=device.key,
                settings=replace(settings, precision=Precision(precision)),
                probe=Probe(probe),
                device_kind=device.kind,
                memory_mb=device.memory_mb,
                timeout_s=CPU_TIMEOUT_S if device.kind == DeviceKind.CPU else TIMEOUT_S,
                seconds=seconds if probe == "sustained" else 0,
                fast_cores=device.fast_cores,
            )
            yield ProbePoint(machine, device, binding, job)


def before_sweep(
    machine: Machine, device: Device, binding: RuntimeBinding, precisions: Sequence[str]
) -> Iterator[ProbePoint]:
    """What placing and explaining results in these precisions needs. None of it runs on a busy machine."""
    most_other_load = busy_above(machine.devices[0].cores)
    for probe in probe_points(machine, device, binding, ("compute", "memory", "transfer", "launch"), precisions):
        yield replace(probe, job=replace(probe.job, most_other_load=most_other_load))


def expand_calibration(spec: CalibrationSpec, machines: Sequence[Machine]) -> list[ProbePoint]:
    for name in spec.probe:
        if name not in list(Probe):
            raise RidgelineError(f"There is no probe {name}. {choices(name, list(Probe))}")
    wanted = [name for name in distinct([*(spec.probe or Probe), "sustained"]) if name != "sustained" or spec.sustained]
    targets, points = select(spec, machines), list[ProbePoint]()
    by_models = spec.model_copy(update={"runtime": [name for name in spec.runtime if name != "opencl"]})
    if by_models.runtime or spec.provider:
        check_bindings(by_models, targets, {"the probes": ["onnx"]})
    for machine, device in targets:
        chosen = bindings_for(by_models, device, "onnx") if by_models.runtime or not spec.runtime else []
        if "opencl" in (*spec.runtime, *spec.probe) or not (spec.runtime or spec.probe or device.kind == "cpu"):
            chosen += [binding for binding in device.bindings if not binding.formats][:1]
        for binding in chosen:
            points += probe_points(machine, device, binding, wanted, device.precisions(binding), spec.sustained)
    if not points:
        raise RidgelineError("No such probe can run on the chosen devices. For OpenCL: pip install pyopencl")
    return points


def lacking(done: Collection[tuple[str, str, str]], points: Sequence[Point]) -> list[ProbePoint]:
    """The probes that these points' devices have no quiet, current ceilings from. `done` has the keys of those."""
    # Points that differ in nothing else need the same probes.
    examples = {
        (device_id(point.machine.id, point.device.key), binding_key(point.binding), point.job.settings.precision): point
        for point in points
        if not point.refusal
    }
    covered, wanted = set(done), []
    for (device, _, precision), point in examples.items():
        # A runtime that runs no probes is set against the ceilings of one that does.
        able = [each for each in (point.binding, *point.device.bindings) if "onnx" in each.formats]
        for probe in before_sweep(point.machine, point.device, next(iter(able), point.binding), [precision]):
            key = (device, binding_key(probe.binding), probe.name)
            on_device = {name for its_device, _, name in covered if its_device == device}
            # Bandwidth belongs to the device, so one runtime's figure will do.
            if key not in covered and not (probe.name == Probe.MEMORY and probe.name in on_device):
                covered.add(key)
                wanted.append(probe)
    return wanted
