"""The one interface that the command line and Python programs use, wherever the lab is."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from ridgeline.core.errors import RidgelineError, choices
from ridgeline.core.flags import with_keywords
from ridgeline.core.limits import LIMIT_FLAGS, QUALITY_LIMITS, Limits, OwnLimits
from ridgeline.core.records import Result
from ridgeline.measure.base_lab import BaseLab, OnProgress, ignore

# The answers are imported when they are asked for, since reading results needs none of them.
if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

    from ridgeline.decide.history import Series
    from ridgeline.measure.experiments import Experiments
    from ridgeline.measure.planning.spec import SweepSpec
    from ridgeline.views.answers.check import Check
    from ridgeline.views.answers.compare import Comparison
    from ridgeline.views.answers.dry_run import DryRun
    from ridgeline.views.answers.explain import Explanation
    from ridgeline.views.answers.optimize import Optimization
    from ridgeline.views.answers.predict import Prediction
    from ridgeline.views.answers.recommend import Recommendation
    from ridgeline.views.answers.report import Report

# The rate that asks for the highest.
HIGHEST = "max"

SAME_OUTPUTS = ("threads", "streams", "idle_ms", "offered_rate", "arrivals", "batch_delay_ms")

# It takes what `Lab.outputs` gives, and higher is better.
OwnMetric = Callable[[dict[str, Any]], float]
File = str | os.PathLike[str]


def _id_of(subject: str | Result | None) -> str | None:
    return subject.result_id if isinstance(subject, Result) else subject


def _path_of(file: File | None) -> str | None:
    return None if file is None else os.fspath(file)


def _limits(given: Mapping[str, object], taken: Collection[str] = LIMIT_FLAGS) -> Limits:
    """From the keywords that a method has no parameter of its own for."""
    for name in given:
        if name not in taken:
            raise RidgelineError(f"{name} is not a keyword or a limit that this method takes. {choices(name, taken)}")
    if all(value is None for value in given.values()):
        return Limits()
    from ridgeline.measure.planning.spec import parse_limits  # slow to load

    return parse_limits(given)


def _spec_of(model: SweepSpec | File, fields: dict[str, Any]) -> SweepSpec:
    from ridgeline.measure.planning.spec import SweepSpec, parse_spec

    given = model.model_dump() if isinstance(model, SweepSpec) else {"models": [os.fspath(model)]}
    return parse_spec(given | fields)


class Lab(BaseLab):
    """What `connect` returns. Wherever a method takes `sweep`, that is a name or an id, and None means your latest."""

    def _experiments(self, on_progress: OnProgress = ignore) -> Experiments:
        from ridgeline.measure.experiments import Experiments

        return Experiments(self, on_progress)

    def _with_metric(self, limits: Limits, metric: OwnMetric | None, least: float | None) -> Limits:
        """Results that differ only in threads, streams or load have the same outputs, so one is run for all."""
        if metric is None and least is None:
            return limits
        if metric is None or least is None:
            raise RidgelineError("Give `metric`, a function of a result's outputs, together with `min_metric`.")
        scores: dict[str, float] = {}

        def score(result: Result) -> float:
            asked = {name: value for name, value in result.settings.items() if name not in SAME_OUTPUTS}
            key = repr([result.device_id, result.model_sha256, result.workload, asked])
            if key not in scores:
                scores[key] = float(metric(self.outputs(result)))
            return scores[key]

        title = getattr(metric, "__name__", "<")
        return OwnLimits(**limits.model_dump(), least=least, title="metric" if "<" in title else title, score=score)

    def _whole(self, result: str | Result) -> Result:
        return result if isinstance(result, Result) else self.result(result)

    def compare(
        self,
        subject: File | None = None,
        *,
        by: Literal["throughput", "latency", "ttft", "cost"] = "throughput",
        settings: bool = False,
        rate: float | None = None,
        max_latency_ms: float | str | None = None,
        percentile: float | None = None,
    ) -> list[Comparison]:
        """Rank a model's results over all sweeps, or one sweep's. There is a list for each file and input size.

        Each device appears at its best, unless there is only one or `settings` is true.
        By cost, with a `rate` of samples a second, it says how many of each machine are needed.
        """
        from ridgeline.views.answers.compare import compare

        limits = {"rate": rate, "max_latency_ms": max_latency_ms, "percentile": percentile}
        return compare(self._experiments(), _path_of(subject), by, settings, _limits(limits))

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
        from ridgeline.views.answers.explain import explain

        return explain(self._experiments(on_progress), _id_of(subject), _id_of(vs), confirm)

    @with_keywords((name, "float | str | None") for name in LIMIT_FLAGS)
    def recommend(
        self,
        sweep: str | None = None,
        *,
        confirm: bool = False,
        save: File | None = None,
        with_samples: bool = False,
        by: Literal["speed", "cost"] = "speed",
        metric: OwnMetric | None = None,
        min_metric: float | None = None,
        on_progress: OnProgress = ignore,
        **limits: float | str | None,
    ) -> Recommendation:
        """Choose the best device and settings under limits. With none, a search is judged by its own.

        With `confirm`, measure the choice afresh, under a real load if there is a `rate`. The rate "max" finds and
        measures the highest that meets the latency limit. `max_accuracy_drop` is in percentage points.
        For generation, `max_ttft_ms` limits the first token, and `max_latency_ms` the time between tokens.
        `metric` scores what `outputs` gives, on this computer. A result fits only with `min_metric` or more.
        `save` is a folder for the choice, if it fits: see `save`.
        By cost, the cheapest wins; with a `rate`, that may take several machines.
        """
        from ridgeline.views.answers.recommend import recommend
        from ridgeline.views.judged import chosen_by

        find_rate = limits.get("rate") == HIGHEST
        parsed = _limits(limits | {"rate": None} if find_rate else limits)
        parsed = self._with_metric(parsed, metric, min_metric)
        self.check_can_save(save, with_samples)
        chosen = recommend(self._experiments(on_progress), sweep, parsed, chosen_by(by), confirm, find_rate)
        if save is None or not chosen.best or not chosen.fits:
            return chosen
        saved = self.save(chosen.best.result, save, with_samples=with_samples, on_progress=on_progress)
        return replace(chosen, saved=saved)

    def check_can_save(self, folder: File | None, with_samples: bool) -> None:
        """Refuse a folder that is in use, before minutes are spent measuring."""
        if with_samples and folder is None:
            raise RidgelineError("--with-samples is for a saved folder. Add --save FOLDER.")
        if folder is not None:
            from ridgeline.deploy.folder import check_destination

            check_destination(Path(folder))

    def optimize(
        self,
        model: SweepSpec | File,
        *,
        by: Literal["throughput", "latency", "cost"] = "throughput",
        save: File | None = None,
        with_samples: bool = False,
        on_progress: OnProgress = ignore,
        **fields: Any,
    ) -> Optimization:
        """Find the fastest build that is still right on each device, and with `save`, write a folder for each.

        `fields` are those of a SweepSpec, such as `input`, `time_limit`, the limits, or axes that narrow the search.
        """
        self.check_can_save(save, with_samples)
        spec = _spec_of(model, fields | {"optimize": by})
        with self.about_to_measure():
            ended = self.wait(self.submit(spec).id, on_progress)
        return self.builds(ended.id, save=save, with_samples=with_samples)

    def builds(self, sweep: str | None = None, *, save: File | None = None, with_samples: bool = False) -> Optimization:
        """What an optimization has found, even if it was interrupted. `save` takes the builds that fit."""
        from ridgeline.deploy.folder import folders_for
        from ridgeline.views.answers.optimize import optimization

        found = optimization(self, sweep)
        if save is None:
            return found
        folders = folders_for([build.result for build in found.builds], Path(save))
        builds = [
            replace(build, folder=self.save(build.result, folder, with_samples=with_samples)) if build.fits else build
            for build, folder in zip(found.builds, folders, strict=True)
        ]
        return replace(found, builds=builds)

    def save(
        self, result: str | Result, folder: File, *, with_samples: bool = False, on_progress: OnProgress = ignore
    ) -> Path:
        """Write the very file that a result ran, its `settings.json`, some example inputs, and a `run.py`.

        The examples are made up, in the sizes of the real samples, unless `with_samples` asks for those.
        A file that its agent derived is fetched from there, so that machine must be in the lab.
        """
        from ridgeline.deploy.folder import save

        return save(self._experiments(on_progress), self._whole(result), Path(folder), with_samples)

    def outputs(
        self, result: str | Result, *, on_progress: OnProgress = ignore
    ) -> dict[str, NDArray[Any] | list[NDArray[Any]]]:
        """Run a result's model on all its real samples, on its own device, and return each output by name.

        An output is an array with a row for each sample, in their order. Where their shapes differ, it is a list.
        """
        from ridgeline.deploy.outputs import outputs

        return outputs(self._experiments(on_progress), self._whole(result))

    @with_keywords(((name, "float | None") for name in QUALITY_LIMITS), before="threshold")
    def check(
        self,
        baseline: str,
        model: File | None = None,
        *,
        baseline_model: File | None = None,
        input: File | ArrayLike | Sequence[Any] | Mapping[str, File | ArrayLike] | None = None,
        tokenizer: File | None = None,
        preprocess: File | None = None,
        column: Sequence[str] | Mapping[str, str] = (),
        labels: File | ArrayLike | None = None,
        metric: OwnMetric | None = None,
        min_metric: float | None = None,
        new_outputs: bool = False,
        threshold: float = 7,
        rounds: int | None = None,
        on_progress: OnProgress = ignore,
        **limits: float | str | None,
    ) -> Check:
        """Replay the sweep `baseline`, with `model` in place of its own, and say whether it is worse.

        `threshold` is the slowdown that counts, in percent. `new_outputs` says that the outputs are meant to differ.
        A lab that imported the baseline lacks its files: `baseline_model`, `input` and `labels` supply them.
        The limits on quality are against the baseline, and take the place of the usual ones.
        `metric` and `min_metric` are as for `recommend`.
        """
        from ridgeline.measure.experiments.checking import Given
        from ridgeline.measure.planning.spec import Labels, Samples, parse
        from ridgeline.views.answers.check import check

        samples = {"input": input, "tokenizer": tokenizer, "preprocess": preprocess, "column": column}
        given = Given(
            model=_path_of(model),
            baseline_model=_path_of(baseline_model),
            samples=None if input is None else parse(Samples, samples),
            labels=parse(Labels, {"labels": labels}).labels,
            new_outputs=new_outputs,
            limits=self._with_metric(_limits(limits, QUALITY_LIMITS), metric, min_metric),
        )
        return check(self._experiments(on_progress), baseline, given, threshold, rounds)

    def predict(self, spec: SweepSpec | File, **axes: Any) -> list[Prediction]:
        """What a sweep would measure on every device that the database knows. It runs and stores nothing.

        Give a SweepSpec, or a model with the spec's other fields, as in `predict("model.onnx", batch=[1, 8])`.
        """
        from ridgeline.views.answers.predict import predict

        return predict(self, _spec_of(spec, axes))

    def dry_run(self, spec: SweepSpec) -> DryRun:
        """The points that the sweep would measure, and about how long it would take. It runs and stores nothing."""
        from ridgeline.views.answers.dry_run import dry_run

        return dry_run(self, spec)

    def history(self, model: File) -> list[Series]:
        """Each point of a model over time, with its change points. `model` is a name, a path or a hash."""
        from ridgeline.views.answers.history import history

        return history(self, os.fspath(model))

    def report(self, *sweeps: str, by: Literal["speed", "cost"] = "speed", **limits: float | str | None) -> Report:
        """The verdicts, findings, charts and results of some sweeps, or with none of the latest.

        `by` and the limits are those of `recommend`, such as `max_latency_ms=50`. With none, a search has its own.
        """
        from ridgeline.views.answers.report import build_report

        if limits.get("rate") == HIGHEST:
            raise RidgelineError("A report measures nothing. Find the rate with `recommend --rate max`, and give that.")
        return build_report(self, sweeps, _limits(limits), by)
