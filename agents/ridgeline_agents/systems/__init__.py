"""What differs between operating systems. Standard library only, since trial processes use it too.

`facts` is the module that describes this system, and `control` the one that starts, holds and ends its processes.
"""

import sys

from ridgeline_agents.systems.interface import Control, Facts

if sys.platform == "win32":
    from ridgeline_agents.systems import windows as _facts
    from ridgeline_agents.systems import windows_control as _control
elif sys.platform == "darwin":
    from ridgeline_agents.systems import macos as _facts
    from ridgeline_agents.systems import posix_control as _control
else:
    from ridgeline_agents.systems import linux as _facts
    from ridgeline_agents.systems import posix_control as _control

facts: Facts = _facts
control: Control = _control
