"""How samples are divided between choosing and holding out."""

from pathlib import Path

import numpy as np
import pytest

from ridgeline.real_data import shares


@pytest.mark.parametrize("count", [8, 9, 100, 5000])
def test_the_shares_never_overlap_and_keep_a_querys_passages_together(count):
    np.save("queries.npy", np.arange(count) // 2)
    choosing, held_out = shares.divide(count, {"queries.npy": Path("queries.npy")})
    assert not {number // 2 for number in choosing} & {number // 2 for number in held_out}
    assert min(count // 2 - 1, 250) <= len(choosing) <= 250 and min(count // 2 - 1, 1000) <= len(held_out) <= 1000
