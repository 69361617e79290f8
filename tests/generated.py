"""Seeded, invented sweeps of every shape, and a lab that holds one and can only be read."""

import itertools
import math
import random
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

from planted import ON_GPU, SMALL_PRODUCTS_CRAWL
from ridgeline.core.limits import Limits
from ridgeline.core.sweeps import SweepState, SweepStatus
from ridgeline.lab.interface import Lab
from ridgeline.measure.planning.spec import SweepSpec
from rows import ceiling, details, result

AXES = {
    "batch": [1, 2, 4, 8, 32],
    "precision": ["fp32", "bf16", "int8"],
    "threads": [1, 2, 4, 16],
    "streams": [1, 2],
    "runtime": ["onnxruntime", "openvino", "mnn"],
    "io": ["host", "device"],
    "flush": ["0", "1"],
    "length": [32, 128],
}
DEFAULTS = {name: values[0] for name, values in AXES.items()}
LOG_FIELDS = ("model", "batch", "threads", "streams", "precision", "runtime", "latency_ms", "macs", "machine", "device")


@dataclass
class InventedLab(Lab):
    rows: list = field(default_factory=list)
    all_trials: list = field(default_factory=list)
    all_layers: dict = field(default_factory=dict)
    all_ceilings: list = field(default_factory=list)
    limits: Limits = field(default_factory=Limits)
    prices: dict = field(default_factory=dict)
    cores: int = 2
    state: SweepState = SweepState.DONE

    submit = upload = restore = wait = close = None

    def add(self, found):
        self.rows.append(found.result)
        self.all_trials += found.trials
        self.all_layers[found.result.result_id] = found.layers
        return found.result

    def results(self, sweep=None):
        return [row for row in self.rows if sweep in (None, row.sweep, row.sweep_id)]

    def model_results(self, model):
        return [row for row in self.rows if row.model == model]

    model_history = model_results

    def result(self, result_id):
        return next(row for row in self.rows if row.result_id == result_id)

    def trials(self, result_ids, raw=False):
        return [trial for trial in self.all_trials if trial.result_id in result_ids]

    def layers(self, result_id):
        return self.all_layers[result_id]

    def ceilings(self, sweep=None):
        return self.all_ceilings

    def lessons(self, device_id):
        return []

    def known_devices(self):
        return [SimpleNamespace(device_id=device_id, price=price) for device_id, price in self.prices.items()]

    def status(self, sweep=None):
        own = self.results(sweep)
        counts = dict.fromkeys(("points", "finished", "ok", "trials"), len(own))
        began = own[0].measured_at
        return SweepStatus(own[0].sweep_id, own[0].sweep, self.state, began, **counts, spent_s=1, left_s=0)

    def probe_failures(self):
        return []

    def submission(self, sweep=None):
        return SimpleNamespace(spec=SweepSpec(models=["m.onnx"], search=True, **vars(self.limits)))


def lab_of(*found, ceilings=(), **fields):
    """`found` are results, or their details."""
    lab = InventedLab(all_ceilings=list(ceilings), **fields)
    for one in found:
        lab.add(one if hasattr(one, "trials") else details(one))
    return lab


def _ceilings(draw, cores, device_id):
    peak = draw.uniform(30, 90) if device_id == "cpu" else draw.uniform(500, 9000)
    rows = []
    for threads in {1, cores} if device_id == "cpu" else [None]:
        for precision, gain in {"fp32": 1, "bf16": draw.choice([0, 0.5, 2]), "int8": draw.choice([0, 1, 4])}.items():
            value = peak * gain * (threads or 1)
            curve = SMALL_PRODUCTS_CRAWL if draw.random() < 0.3 else None
            if value:
                rows.append(ceiling("compute", value, device_id, precision=precision, threads=threads, curve=curve))
        rows.append(ceiling("memory", draw.uniform(5, 200), device_id, threads=threads))
    rows += [ceiling("launch", 5, device_id, variant="call"), ceiling("launch", 2, device_id, variant="operator")]
    return rows


def _layers(draw, latency_ms, macs):
    operators = draw.choices(["MatMul", "Conv", "Cast", "Add", "QuantizeLinear"], k=draw.choice([0, 1, 4, 60]))
    weights = [draw.random() ** 4 for _ in operators]
    work = {"macs": macs // max(len(operators), 1), "bytes": 100_000}
    return [
        (op, latency_ms * weight / sum(weights), work if op in ("MatMul", "Conv") else {"bytes": 1000})
        for op, weight in zip(operators, weights, strict=True)
    ]


class _World:
    """How settings bear on speed and status in one sweep. The effects are arbitrary, so every outcome occurs."""

    def __init__(self, draw):
        self.draw = draw
        self.cores = draw.choice([2, 4])
        self.effects = {(name, value): draw.choice([0.5, 0.97, 1, 1.04, 2]) for name in AXES for value in AXES[name]}
        self.batch_power, self.base_ms = draw.choice([0.3, 0.9, 1, 1.1]), 10 ** draw.uniform(-0.5, 1.5)
        self.noise, self.rounds = draw.choice([0.003, 0.003, 0.03, 0.3]), draw.choice([1, 3, 5, 5, 5])
        self.macs, self.weight_bytes = int(10 ** draw.uniform(6, 9)), int(10 ** draw.uniform(5, 8.5))
        self.broken = draw.choice([None, None, ("precision", "int8"), ("precision", "bf16"), ("runtime", "mnn")])
        self.how_broken = draw.choice(["wrong_output", "wrong_output", "unsupported"])
        self.busy_share = draw.choice([0, 0, 0, 0, 0.3, 1])
        self.pace = draw.choice([{}] * 8 + [{"idle_ms": 20}, {"offered_rate": 50, "arrivals": "poisson"}])
        self.uncounted = draw.choice([None] * 5 + [["MatMul"]])

    def measure(self, point, place, stopped):
        draw, batch = self.draw, point["batch"]
        latency_ms = self.base_ms * batch**self.batch_power * (0.3 if place else 1)
        latency_ms *= math.prod(self.effects[item] for item in point.items() if item[0] != "batch")
        medians = [latency_ms * draw.lognormvariate(0, self.noise) for _ in range(self.rounds)]
        latency_ms = sorted(medians)[self.rounds // 2]
        is_broken = self.broken in point.items()
        row = result(
            latency_ms,
            batch,
            point["streams"],
            spread=min(2 * self.noise, 0.9),
            status=self.how_broken if is_broken else "ok",
            reason="It went wrong." if is_broken else None,
            precision=point["precision"],
            executed_precision=draw.choice([point["precision"]] * 6 + ["fp32", None]),
            threads=None if place else point["threads"],
            runtime=point["runtime"],
            io=point["io"],
            options={"flush_denormals": point["flush"]},
            dims={"length": point["length"]},
            workload=f"w{point['length']}",
            macs=self.macs * batch,
            uncounted=self.uncounted,
            weight_bytes=self.weight_bytes,
            output_bytes=draw.choice([None, 1000, 10**7]),
            output_error={"fp32": 0.0, "bf16": 0.004, "int8": 0.1}[point["precision"]],
            peak_memory_mb=100 + 10 * batch,
            first_ms=latency_ms * draw.choice([1, 1, 1, 50]),
            other_load=0.9 if draw.random() < self.busy_share else 0.05,
            rounds=self.rounds,
            stopped=stopped,
            **self.pace | place,
        )
        if self.rounds == 1:
            row = replace(
                row, latency_low_ms=None, latency_high_ms=None, samples_low_per_s=None, samples_high_per_s=None
            )
        if row.status == "unsupported":
            return details(replace(row, latency_ms=None, calls_per_s=None, samples_per_s=None, stopped=None))
        found = details(
            row,
            layers=_layers(draw, latency_ms, row.macs),
            medians=medians,
            environment={"usable_cores": self.cores, "logical_cpus": self.cores},
            denormals=draw.random() < 0.3,
        )
        trials = [
            replace(trial, calls_per_s=row.streams * 1e3 / trial.median_ms, times_ms=(trial.median_ms,) * 11)
            for trial in found.trials
        ]
        return replace(found, trials=trials)


def sweep(seed):
    draw = random.Random(seed)
    world = _World(draw)
    limits = draw.choice(
        [Limits()] * 5
        + [Limits(max_latency_ms=world.base_ms * 2), Limits(max_error=0.01), Limits(max_memory_mb=150)]
        + ([] if world.pace else [Limits(rate=200 / world.base_ms, percentile=99, max_latency_ms=world.base_ms * 20)])
    )
    swept = {
        name: draw.sample(AXES[name], draw.randint(1, min(3, len(AXES[name])))) for name in draw.sample(list(AXES), 3)
    }
    places = draw.choice([[{}], [{}], [{}, ON_GPU]])
    lab = InventedLab(limits=limits, cores=world.cores)
    for place in places:
        if draw.random() < 0.8:
            lab.all_ceilings += _ceilings(draw, world.cores, place.get("device_id", "cpu"))
        axes = {name: values for name, values in swept.items() if not (place and name == "threads")}
        for values in itertools.product(*axes.values()):
            point = DEFAULTS | {"threads": world.cores} | dict(zip(axes, values, strict=True))
            lab.add(world.measure(point, place, "tight" if limits == Limits() else "search"))
    return lab


def logs(seed):
    """As `sweep`, but as other tools would tell of it: with no intervals, and much left unsaid."""
    draw, measured = random.Random(seed), sweep(seed)
    lab = InventedLab(all_ceilings=measured.all_ceilings)
    for row in measured.rows[:6]:
        if row.status == "ok":
            unsaid = [*draw.sample(LOG_FIELDS, draw.randint(0, 5)), "workload", "stopped", "output_error", "dims"]
            unsaid += ["latency_low_ms", "latency_high_ms", "samples_low_per_s", "samples_high_per_s", "other_load"]
            unsaid += ["samples_per_s"] if "batch" in unsaid else []
            lab.add(details(replace(row, source="trtexec", calls=draw.choice([1, 100]), **dict.fromkeys(unsaid))))
    return lab


def of_devices(count, name="AMD EPYC 9654 96-Core Processor with a Long Name", **fields):
    """Servers with one model of CPU, each a little slower than the last, at three batches and two precisions."""
    lab = InventedLab()
    for place, precision, batch in itertools.product(range(count), ("fp32", "int8"), (1, 4, 16)):
        latency_ms = (1 + place / 5) * {1: 10, 4: 20, 16: 78}[batch] / (1 + (precision == "int8"))
        where = {"machine": f"server-{place + 1}", "device": name, "device_id": f"dev_{place}", "threads": 96}
        work = {"macs": 10**9 * batch, "gflops": 2000 * batch / latency_ms, "intensity": 20.0 * batch}
        roof = {"ceiling_gflops": 4000.0, "ceiling_gb_per_s": 200.0, "ceiling_share": work["gflops"] / 4000}
        others = {"output_error": 0.026 if precision == "int8" else 0.0, "first_ms": 80, "peak_memory_mb": 230}
        others |= {"cost_per_million": latency_ms / batch * (1 + place % 3), "accuracy": 0.9, "cosine": 0.99}
        others["settings"] = {"batch": batch, "precision": precision}
        row = result(latency_ms, batch, precision=precision, **where | work | roof | others | fields)
        layers = [("Conv", 0.6 * latency_ms, {"macs": 10**8, "bytes": 10**6}), ("Softmax", 0.3 * latency_ms, {})]
        lab.add(details(row, layers=layers, other_load=0.0))
    return lab
