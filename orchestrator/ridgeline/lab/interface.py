"""The one interface that the command line and Python programs use, wherever the lab is."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal

from ridgeline.base_lab import BaseLab, OnProgress, ignore
from ridgeline.records import Result

# The answers are imported when they are asked for, since reading results needs none of them.
if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ridgeline.answers.check import Check
    from ridgeline.answers.compare import Comparison
    from ridgeline.answers.explain import Explanation
    from ridgeline.answers.history import Series
    from ridgeline.answers.recommend import Recommendation
    from ridgeline.answers.report import Report
    from ridgeline.experiments import Experiments

File = str | os.PathLike[str]


def _id_of(subject: str | Result | None) -> str | None:
    return subject.result_id if isinstance(subject, Result) else subject


def _path_of(file: File | None) -> str | None:
    return None if file is None else os.fspath(file)


class Lab(BaseLab):
    """What `connect` returns. Wherever a method takes `sweep`, that is a name or an id, and None means the latest."""

    def _experiments(self, on_progress: OnProgress = ignore) -> Experiments:
        from ridgeline.experiments import Experiments

        return Experiments(self, on_progress)

    def compare(
        self,
        subject: File | None = None,
        *,
        by: Literal["throughput", "latency"] = "throughput",
        settings: bool = False,
    ) -> list[Comparison]:
        """Rank a model's results over all sweeps, or one sweep's. There is a list for each file and input size.

        Each device appears at its best, unless there is only one or `settings` is true.
        """
        from ridgeline.answers.compare import compare

        return compare(self._experiments(), _path_of(subject), by, settings)

    def explain(
        self,
        subject: str | Result | None = None,
        *,
        vs: str | Result | None = None,
        confirm: bool = False,
        on_progress: OnProgress = ignore,
    ) -> Explanation:
        """Say why the numbers are what they are: for a sweep, for one result, or for its gap to `vs`.

        With `confirm`, run the paired experiment behind each suspicion.
        """
        from ridgeline.answers.explain import explain

        return explain(self._experiments(on_progress), _id_of(subject), _id_of(vs), confirm)

    def recommend(
        self,
        sweep: str | None = None,
        *,
        max_latency_ms: float | str | None = None,
        percentile: float | None = None,
        max_memory_mb: float | None = None,
        max_error: float | None = None,
        rate: float | None = None,
        arrivals: str | None = None,
        confirm: bool = False,
        on_progress: OnProgress = ignore,
    ) -> Recommendation:
        """Choose the best device and settings under limits. With none, a search is judged by its own.

        With `confirm`, measure the choice afresh, under a real load if there is a `rate`.
        """
        from ridgeline.answers.recommend import recommend
        from ridgeline.sweeps.spec import Goal, parse

        limits: dict[str, Any] = {
            "max_latency_ms": max_latency_ms,
            "percentile": percentile,
            "max_memory_mb": max_memory_mb,
            "max_error": max_error,
            "rate": rate,
            "arrivals": arrivals,
        }
        goal = parse(Goal, {name: value for name, value in limits.items() if value is not None})
        return recommend(self._experiments(on_progress), sweep, goal.limits, confirm)

    def check(
        self,
        baseline: str,
        model: File | None = None,
        *,
        baseline_model: File | None = None,
        input: File | ArrayLike | Mapping[str, File | ArrayLike] | None = None,
        new_outputs: bool = False,
        threshold: float = 7,
        rounds: int | None = None,
        on_progress: OnProgress = ignore,
    ) -> Check:
        """Replay the sweep `baseline`, with `model` in place of its own, and say whether it is worse.

        `threshold` is the slowdown that counts, in percent. `new_outputs` says that the outputs are meant to differ.
        A lab that imported the baseline lacks its files: `baseline_model` and `input` supply them.
        """
        from ridgeline.answers.check import check
        from ridgeline.experiments.supplies import Given
        from ridgeline.sweeps.spec import Samples, parse

        given = Given(
            model=_path_of(model),
            baseline_model=_path_of(baseline_model),
            input=None if input is None else parse(Samples, {"input": input}).input,
            new_outputs=new_outputs,
        )
        return check(self._experiments(on_progress), baseline, given, threshold, rounds)

    def history(self, model: File) -> list[Series]:
        """Each point of a model over time, with its change points. `model` is a name, a path or a hash."""
        from ridgeline.answers.history import history

        return history(self, os.fspath(model))

    def report(self, *sweeps: str) -> Report:
        """The verdicts, findings, charts and results of some sweeps, or with none of the latest."""
        from ridgeline.answers.report import build_report

        return build_report(self, sweeps)
