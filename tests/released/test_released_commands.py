"""A script written against the release's commands keeps working."""

import pytest
import released_pins as pins

COMMANDS = pins.pinned("commands")
READING = pins.pinned("json_reading")


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command or "ridgeline")
def test_a_command_keeps_its_arguments_and_flags(command):
    today = pins.command_parameters(pins.click_commands()[command])
    released = {name: dict.fromkeys(traits) for name, traits in COMMANDS[command].items()}
    assert pins.changes(released, {name: dict.fromkeys(traits) for name, traits in today.items()}) == []


def test_no_command_requires_anything_new():
    today = pins.click_commands()
    assert [
        f"{command} {name}"
        for command, released in COMMANDS.items()
        for name, traits in pins.command_parameters(today[command]).items()
        if "optional" not in traits and name not in released
    ] == []


@pytest.mark.parametrize("command", READING)
def test_a_command_that_reads_keeps_its_json_fields(command, cli, home):
    pins.copy_inputs()
    pins.load_database(home / "ridgeline.db")
    assert pins.broken_fields(READING[command], pins.value_fields(cli(*command.split(), "--json").json)) == []


def test_the_commands_that_need_a_machine_keep_their_json_fields(served, cli):
    pins.copy_inputs()
    served.join("desk")
    for command, released in pins.pinned("json_measuring").items():  # in order: later ones name earlier ones' sweeps
        assert pins.broken_fields(released, pins.value_fields(cli(*command.split(), "--json").json)) == [], command
