"""Commands that inspect scenarios without running them."""

from typing import Annotated

import typer

import boundedbayes as bb
from boundedbayes.cli import options
lazy from boundedbayes.scenario import bundled


def list_scenarios() -> None:
    """List the bundled scenarios."""
    names = sorted(bundled())
    name_width = max(map(len, names))
    for name in names:
        description = " ".join(bb.load_scenario(name).description.split())
        print(f"{name:{name_width}}  {description}")


def show_scenario(
    scenario: options.ScenarioArgument,
    resolved: Annotated[bool, typer.Option("--resolved", help="Write out every default.")] = False,
) -> None:
    """Print a scenario, to copy and edit."""
    print(bb.show(scenario, resolved=resolved).rstrip("\n"))


def check_scenario(
    scenario: options.ScenarioArgument, assignments: options.SetOption = None
) -> None:
    """Validate a scenario and estimate the size of its run."""
    print(bb.check(scenario, overrides=options.parse_overrides(assignments)))
