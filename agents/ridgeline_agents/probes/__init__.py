"""Microbenchmarks. A probe is a module here, named in the enum `Probe`, with two functions:

- `cases(job, binding) -> list[Case]`, the small models that it may want. They are built once, and cached.
- `measure(runner, cases) -> Iterator[Ceiling]`, which runs in a fresh process like a trial.
"""

# Part of the cases' cache key and of every ceiling's conditions. Raise it when a probe changes what it measures.
EDITION = 2
