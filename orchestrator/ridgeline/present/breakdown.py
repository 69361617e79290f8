"""The names of the parts of a call, for tables and charts."""

PART_NAMES = {
    "compute": "compute floor",
    "memory": "memory floor",
    "launches": "launches",
    "copies": "copies",
    "conversions": "conversions",
    "fallback": "CPU fallback",
    "unexplained": "unexplained",
}
