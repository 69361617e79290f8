import itertools

from ridgeline.cli.tables import print_results
from rows import result

AXES = {
    "runtime": ("onnxruntime", "mnn"),
    "precision": ("fp32", "int8"),
    "batch": (1, 128),
    "threads": (2, 16),
    "streams": (1, 2),
    "io": ("host", "device"),
}
FIGURES = {"first_ms": 1234.5, "peak_memory_mb": 1500, "output_error": 0.0024, "ceiling_share": 1.05}


def test_any_mix_of_axes_fits_100_columns(capsys):
    for names in (mix for count in range(1, len(AXES) + 1) for mix in itertools.combinations(AXES, count)):
        rows = [result(123.4 * (1 + side), **{name: AXES[name][side] for name in names}, **FIGURES) for side in (0, 1)]
        print_results(rows, [])
        printed = capsys.readouterr().out
        assert max(map(len, printed.splitlines())) <= 100 and "122-125" in printed, printed
