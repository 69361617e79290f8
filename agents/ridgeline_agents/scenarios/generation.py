"""A decoder generates text. Its loop is `trial.token_loop`, so that a reader of results need not load numpy."""

from ridgeline_agents.scenarios.scenario import Scenario

SCENARIO = Scenario(
    title="generation", axis="prompt", main_metric="samples_per_s", drive=None, measures_capacity=True, takes_turns=True
)
