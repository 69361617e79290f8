"""The process that is a Ray node: `ray start`, without the parts that Ridgeline has no use for."""

import gc
import subprocess
import sys
from typing import Any

from ridgeline_agents.systems import control

# Ray's command line does without these if they cannot be imported, which saves a third of its start.
UNUSED_COMMANDS = ("ray.serve.scripts", "ray.util.state.state_cli")
# The raylet starts two Python processes, for metrics and for installing packages. Each takes as long to start as the
# rest of the node. Since it stops when one ends, this takes their place, and lasts until the raylet closes its input.
IDLE_HELPER = subprocess.list2cmdline([sys.executable, "-S", "-c", "input()"])
# Told a helper's port, the raylet does not wait to hear it. Nothing connects to this one, which is for discarding.
UNUSED_PORT = "9"
RAYLET_FLAGS = {
    "--dashboard_agent_command": IDLE_HELPER,
    "--runtime_env_agent_command": IDLE_HELPER,
    "--metrics-agent-port": UNUSED_PORT,
    "--metrics_export_port": UNUSED_PORT,
    "--dashboard_agent_listen_port": UNUSED_PORT,
    "--runtime_env_agent_port": UNUSED_PORT,
    # If workers are started early at all.
    "--num_prestart_python_workers": "1",
}


def pin_address(ip: str) -> None:
    """Tell the Ray in this process its address, so that it never asks the network. Forbid it to start another."""
    # Ray reads its settings when it is first imported, and some machines have no Ray.
    from ray._private import auto_init_hook, ray_constants, services

    auto_init_hook.enable_auto_connect = False  # the program may have imported Ray before we set its variables
    ray_constants.ENABLE_RAY_CLUSTER = True
    services.node_ip_address_from_perspective = lambda address=None: ip


def _leave_out_helpers() -> None:
    from ray._private import node, ray_constants, services

    start_process = services.start_ray_process

    def start_without_helpers(command: list[str], process_type: str, **options: Any) -> Any:
        if process_type == ray_constants.PROCESS_TYPE_RAYLET:  # of a flag that is given twice, the last counts
            command = command + [f"{flag}={value}" for flag, value in RAYLET_FLAGS.items()]
        return start_process(command, process_type, **options)

    services.start_ray_process = start_without_helpers
    # Even with the dashboard off, Ray starts its process, for the sole purpose of reporting usage.
    node.Node.start_api_server = lambda self, **_: None


def main(folder: str, ip: str, *arguments: str) -> None:
    control.die_with_parent(folder)
    gc.set_threshold(50_000)  # collecting during imports finds nothing
    pin_address(ip)
    _leave_out_helpers()
    sys.modules.update(dict.fromkeys(UNUSED_COMMANDS))  # type: ignore[arg-type]  # None makes an import fail
    from ray.scripts.scripts import start

    start.main(["--block", *arguments])


if __name__ == "__main__":
    main(*sys.argv[1:])
