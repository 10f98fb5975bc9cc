"""Run the command line in this process."""

from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from typing import NamedTuple

import pytest

from boundedbayes.cli import main


class CommandResult(NamedTuple):
    exit_status: int
    stdout: str
    stderr: str


def run_command(*arguments):
    stdout, stderr = StringIO(), StringIO()
    with redirect_stdout(stdout), redirect_stderr(stderr), pytest.raises(SystemExit) as exit_info:
        main([str(argument) for argument in arguments])
    return CommandResult(exit_info.value.code, stdout.getvalue(), stderr.getvalue())
