import random

import pytest

from ridgeline.core.limits import Limits
from ridgeline.core.metrics import COST
from ridgeline.core.records import Price
from ridgeline.decide.capacity import fleets, hourly
from ridgeline.decide.choice import assess
from ridgeline.decide.deciding import decide
from ridgeline.views.verdicts import word_verdicts
from ridgeline_agents.machine import sensors
from rows import result


def test_electricity_is_unknown_without_a_power():
    assert hourly(Price(0.1, per_kwh=0.5), power_w=200) == pytest.approx(0.2)
    assert hourly(Price(0.1, per_kwh=0.5, watts=400), power_w=200) == pytest.approx(0.3)
    assert hourly(Price(0.1, per_kwh=0.5), power_w=None) is None and hourly(None, 200) is None


def test_the_cheapest_wins_and_an_unknown_cost_is_not_ranked():
    costs = {"slow": (10, 1.0), "fast": (2, 3.0), "unpriced": (1, None)}
    results = [result(ms, machine=name, device_id=name, cost_per_million=cost) for name, (ms, cost) in costs.items()]
    verdict = decide(results, [], Limits(), COST)
    assert [found.result.machine for found in verdict.assessments] == ["slow", "fast"]
    (worded,) = word_verdicts([verdict])
    assert "For the lowest cost" in worded.summary and "costs 3.00x" in worded.confidence


@pytest.mark.parametrize("seed", range(2))
def test_a_fleet_is_the_fewest_machines_that_meet_the_limit(seed):
    draw = random.Random(seed)
    measured, rate = result(draw.uniform(5, 10)), draw.uniform(300, 900)

    def limits(count):
        return Limits(rate=rate / count, max_latency_ms=25, percentile=99)

    (fleet,) = fleets([measured], [], limits(1), {"cpu": Price(2)})
    assert assess(measured, [], limits(fleet.count)).fits and not assess(measured, [], limits(fleet.count - 1)).fits
    assert fleet.cost_per_hour == 2 * fleet.count
    assert fleet.cost_per_million == pytest.approx(fleet.cost_per_hour / (rate * 3600) * 1e6)


def test_fleets_are_in_order_of_cost_and_one_that_cannot_meet_the_limit_has_none():
    times_ms = {"small": 10, "large": 1, "unpriced": 0.5, "too slow": 60}
    prices = {"small": Price(1), "large": Price(20), "too slow": Price(0.001)}
    results = [result(ms, device_id=name) for name, ms in times_ms.items()]
    found = fleets(results, [], Limits(rate=250, max_latency_ms=50), prices)
    assert [(f.result.device_id, f.count, f.cost_per_hour) for f in found] == [
        ("small", 3, 3),
        ("large", 1, 20),
        ("unpriced", 1, None),
    ]


def zone(folder, number, name, energy_uj):
    path = folder / f"intel-rapl:{number}"
    path.mkdir(exist_ok=True)
    for file, value in {"name": name, "energy_uj": energy_uj, "max_energy_range_uj": 10_000_000}.items():
        (path / file).write_text(f"{value}\n")


def test_the_cpus_energy_is_its_packages_sum_across_a_counters_wrap(tmp_path, monkeypatch):
    monkeypatch.setattr(sensors, "POWERCAP", tmp_path)
    assert sensors.cpu_address() is None
    for number, name in {"0": "package-0", "0:0": "core", "1": "package-1", "2": "psys"}.items():
        zone(tmp_path, number, name, 9_000_000)
    with sensors.sampling(sensors.cpu_address()) as readings:
        assert readings[0].energy_j == 18
    counter = sensors.EnergyCounter(tmp_path)
    before = counter.joules()
    zone(tmp_path, "0", "package-0", 2_000_000)
    assert counter.joules() - before == 3


def test_a_counter_that_only_root_may_read_is_no_sensor(tmp_path):
    zone(tmp_path, "0", "package-0", 5)
    (tmp_path / "intel-rapl:0/energy_uj").unlink()
    assert sensors.packages(tmp_path) == []
