"""Discovery, on machines that are described rather than present."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from ridgeline_agents import sensors
from ridgeline_agents.devices import merge
from ridgeline_agents.hardware import from_nvml, from_sysfs
from ridgeline_agents.jobs import Device
from ridgeline_agents.protocol import Route, Sighting

CPU = Device("cpu:x", "x", "cpu")
WEBGPU = [Sighting(kind, route=Route("onnxruntime", "1", kind, provider="webgpu")) for kind in ("dgpu", "igpu")]


def machine(root, cards, **files):
    for address, described in cards.items():
        for name, text in ({"class": "0x030000", "device": "0x1234"} | described).items():
            files[f"sys/bus/pci/devices/{address}/{name}"] = text
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return list(from_sysfs(root))


def nvml(*cards):
    """Each card maps the end of a query's name to its answer. Other queries are not supported."""

    class Library:
        NVMLError = KeyError

        def __getattr__(self, name):
            general = {"nvmlInit": None, "nvmlDeviceGetCount": len(cards), "nvmlSystemGetDriverVersion": "580.1"}
            if name in general:
                return lambda: general[name]
            return lambda index: index if "Handle" in name else cards[index][name.removeprefix("nvmlDeviceGet")]

    return list(from_nvml(Library()))


def seen_by(runtime, kind, name, vendor, target="", **details):
    return Sighting(kind, name, vendor, route=Route(runtime, "1", target), **details)


def described(sightings):
    return [
        (d.name, d.kind, [route.provider or route.runtime for route in d.routes]) for d in merge(CPU, sightings)[1:]
    ]


def test_an_intel_laptop_with_an_arc_card(tmp_path):
    link = {"max_link_speed": "8.0 GT/s PCIe", "current_link_width": "4"}
    cards = {"0000:00:02.0": {"vendor": "0x8086"}, "0000:05:00.0": {"vendor": "0x8086", **link}}
    cards["0000:00:0b.0"] = {"vendor": "0x8086", "class": "0x120000", "accel/accel0": ""}
    found = [
        *machine(tmp_path, cards),
        *WEBGPU,
        seen_by("openvino", "igpu", "Iris Xe", "intel"),
        seen_by("openvino", "dgpu", "Arc A380", "intel", capabilities=("matrix engines",)),
        seen_by("opencl", "dgpu", "Arc A380", "intel", pci="0000:05:00.0"),
    ]
    assert described(found) == [
        ("Iris Xe", "igpu", ["openvino", "webgpu"]),
        ("intel NPU 0x1234", "npu", []),
        ("Arc A380", "dgpu", ["openvino", "opencl", "webgpu"]),
    ]
    _, _, npu, arc = merge(CPU, found)
    assert (arc.link, arc.capabilities) == ("PCIe 3 x4", ("matrix engines",))
    assert "pip install openvino" in npu.problems[0]


@pytest.mark.parametrize(("files", "kind"), [({"hwmon/hwmon3/in1_input": "900"}, "igpu"), ({}, "gpu")])
def test_an_amd_apu(tmp_path, files, kind):
    found = machine(tmp_path, {"0000:c4:00.0": {"vendor": "0x1002", "mem_info_vram_total": "512000000", **files}})
    assert described([*found, *WEBGPU]) == [("amd GPU 0x1234", kind, ["webgpu"])]


def test_a_server_with_two_identical_gpus(tmp_path):
    buses = ("0000:17:00.0", "0000:65:00.0")
    cards = {bus: {"vendor": "0x10de"} for bus in buses} | {"0000:03:00.0": {"vendor": "0x1a03"}}
    shared = {"Name": "A100", "MemoryInfo": SimpleNamespace(total=40e9), "CudaComputeCapability": (8, 0)}
    found = nvml(*(shared | {"UUID": bus, "PciInfo": SimpleNamespace(busId=f"0000{bus}")} for bus in buses))
    found += machine(tmp_path, cards) + WEBGPU
    found += [seen_by("tensorrt", "dgpu", "A100", "nvidia", str(i), uuid=bus) for i, bus in enumerate(buses[::-1])]
    assert described(found) == [("A100 #1", "dgpu", ["tensorrt"]), ("A100 #2", "dgpu", ["tensorrt"])]
    _, first, second = merge(CPU, found)
    assert first.key != second.key
    assert (first.routes[0].target, first.routes[0].sensor) == ("1", f"nvml:{buses[0]}")
    assert "webgpu is not offered" in first.problems[0]


def test_a_jetson(tmp_path):
    found = nvml({"Name": "Orin (nvgpu)"}) + machine(tmp_path, {}, **{"etc/nv_tegra_release": "# R36 (release)"})
    assert described([*found, seen_by("tensorrt", "igpu", "Orin", "nvidia")]) == [
        ("Orin (nvgpu)", "igpu", ["tensorrt"])
    ]


def test_power_is_taken_between_ticks_of_the_energy_counter():
    readings = [sensors.Reading(0, memory_mb=500, processes=1)]
    readings += [sensors.Reading(step / 50, 1 + 30 * (step // 5), None, 1400, 800, 0x4) for step in range(1, 40)]
    expected = {"power_w": pytest.approx(300), "clock_mhz": 1400, "device_memory_mb": 300, "throttled": ["power cap"]}
    assert sensors.summarize(readings, 0.13, 0.66) == expected | {"other_processes": 1}


def test_sysfs_sensors_are_read(tmp_path):
    Path("hwmon/hwmon0").mkdir(parents=True)
    Path("hwmon/hwmon0/power1_average").write_text("35000000\n")
    with sensors.sampling(f"sysfs:{tmp_path}") as readings:
        assert (readings[0].power_w, readings[0].clock_mhz) == (35, None)
