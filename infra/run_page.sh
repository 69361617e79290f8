#!/bin/sh
# Runs the `sh` blocks of the manual's pages, in this folder. Exit code 3, "cannot tell", is right on a noisy machine.
{
    echo 'ridgeline() { command ridgeline "$@" || [ $? = 3 ]; }'
    sed -n '/^```sh$/,/^```$/{/^```/!p}' "$@"
} > page.sh
exec sh -ex page.sh
