"""The energy of the CPU's packages, from the counters that Linux offers for Intel's and AMD's."""

from pathlib import Path

from ridgeline_agents.systems.linux import read_text

POWERCAP = Path("/sys/class/powercap")


def _microjoules(path: Path) -> int | None:
    text = read_text(path) or ""
    return int(text) if text.isdigit() else None


def packages(folder: Path) -> list[Path]:
    """Empty unless all can be read, which most systems allow only to root. Other zones overlap these."""
    zones = sorted(folder.glob("intel-rapl:*"))
    found = [zone for zone in zones if (read_text(zone / "name") or "").startswith("package")]
    return found if all(_microjoules(zone / "energy_uj") is not None for zone in found) else []


class EnergyCounter:
    """The sum over all packages. Each starts again from 0 every few minutes, so it must be read more often."""

    def __init__(self, folder: Path) -> None:
        self._last_uj = dict.fromkeys(packages(folder), 0)
        self._total_uj = 0

    def joules(self) -> float | None:
        for zone, last_uj in self._last_uj.items():
            now_uj = _microjoules(zone / "energy_uj")
            if now_uj is None:
                return None
            wrapped_uj = (_microjoules(zone / "max_energy_range_uj") or last_uj) if now_uj < last_uj else 0
            self._total_uj += now_uj + wrapped_uj - last_uj
            self._last_uj[zone] = now_uj
        return self._total_uj / 1e6 or None
