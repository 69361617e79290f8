import pytest

from ridgeline import RidgelineError
from ridgeline.machine.joining import Invitation, check_invitation, versions
from ridgeline_agents.transports.ray import Access


def test_a_version_mismatch_names_both_sides():
    invitation = Invitation("", "", False, versions() | {"Ray": "2.1.0"})
    with pytest.raises(RidgelineError, match=rf"Ray 2\.1\.0 and this machine Ray {versions()['Ray']}.*pip install"):
        check_invitation(invitation, Access(""))
