"""Sensors, on invented files and replies."""

import sys
from types import SimpleNamespace

import pytest

from ridgeline_agents.machine import sensors


def first_reading(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{text}\n")
    with sensors.sampling(f"sysfs:{folder}") as readings:
        return readings[0]


def test_power_is_taken_between_ticks_of_the_energy_counter():
    readings = [sensors.Reading(0, memory_mb=500, processes=1)]
    readings += [sensors.Reading(step / 50, 1 + 30 * (step // 5), None, 1400, 800, 0x4) for step in range(1, 40)]
    expected = {"power_w": pytest.approx(300), "clock_mhz": 1400, "device_memory_mb": 300, "throttled": ["power cap"]}
    assert vars(sensors.summarize(readings, 0.13, 0.66)) == expected | {"other_processes": 1}


AMD = {"hwmon/hwmon0/power1_average": 35_000_000, "mem_info_vram_used": 100_000_000, "mem_info_gtt_used": 900_000_000}


def test_a_cards_power_and_own_memory_are_read(tmp_path):
    reading = first_reading(tmp_path, AMD)
    assert (reading.power_w, reading.memory_mb, reading.clock_mhz) == (35, 100, None)


def test_an_apus_power_is_unknown_and_its_borrowed_memory_counts(tmp_path):
    reading = first_reading(tmp_path, AMD | {"hwmon/hwmon0/in1_input": 900, "hwmon/hwmon0/freq1_input": 2_700_000_000})
    assert (reading.power_w, reading.memory_mb, reading.clock_mhz) == (None, 1000, 2700)


@pytest.mark.parametrize("file", ["drm/card1/gt_act_freq_mhz", "tile0/gt0/freq0/act_freq"])
@pytest.mark.parametrize(("text", "clock_mhz"), [(1300, 1300), (0, None)])
def test_an_intel_gpus_clock_is_read_while_it_is_awake(tmp_path, file, text, clock_mhz):
    assert first_reading(tmp_path, {file: text}).clock_mhz == clock_mhz


class NvmlError(Exception):
    pass


def broken_nvml(working):
    class Library:
        NVMLError, NVML_CLOCK_SM = NvmlError, 1

        def __getattr__(self, name):
            def call(*arguments):
                if name not in working:
                    raise NvmlError(name)
                return SimpleNamespace()

            return call

    return Library()


@pytest.mark.parametrize("working", [(), ("nvmlInit",)])
def test_a_sensor_that_cannot_be_opened_gives_no_readings(monkeypatch, working):
    monkeypatch.setitem(sys.modules, "pynvml", broken_nvml(working))
    with sensors.sampling("nvml:54d0709b") as readings:
        assert sensors.summarize(readings, 0, 1) is None


def test_a_card_that_answers_nothing_gives_unknowns(monkeypatch):
    monkeypatch.setitem(sys.modules, "pynvml", broken_nvml(("nvmlInit", "nvmlDeviceGetHandleByUUID")))
    with sensors.sampling("nvml:54d0709b") as readings:
        assert readings[0] == sensors.Reading(readings[0].at)
