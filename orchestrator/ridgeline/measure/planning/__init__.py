"""From a sweep's `spec` to its points: its `files`, each workload's binding through `binder`, then the `plan`."""
