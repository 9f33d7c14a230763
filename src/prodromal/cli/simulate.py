"""`prodromal simulate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

import prodromal
from prodromal.cli import options
from prodromal.cli.console import print_message
from prodromal.cli.option_groups import add_command

if TYPE_CHECKING:
    from prodromal.simulate.simulation import Simulation

app = Typer(no_args_is_help=True, description="Make a cohort with a known truth.")

People = Annotated[int, Option(description="In the proportions of the DTL paper.")]
Sites = Annotated[int, Option(description="Scanners, each with its own bias.")]


def simulate_table(
    output: options.OutputDirectory,
    people: People = 202,
    missing: Annotated[
        float, Option(description="The fraction without PET, and without CSF.")
    ] = 0.0,
    sites: Sites = 1,
    prevalence: Annotated[
        float | None,
        Option(description="The fraction of people with MCI who convert. The default is 0.43."),
    ] = None,
    seed: options.Seed = 0,
    quiet: options.Quiet = False,
) -> None:
    """Simulate a table of MRI, PET and CSF measures with outcomes."""
    simulation = prodromal.simulate_table(
        people=people, missing=missing, sites=sites, prevalence=prevalence, seed=seed
    )
    simulation.save(output)
    _print_summary(simulation, output, quiet)


def simulate_scans(
    output: options.OutputDirectory,
    people: People = 202,
    resolution: Annotated[int, Option(metavar="MM", description="1, 2 or 4.")] = 4,
    missing: Annotated[float, Option(description="The fraction without PET.")] = 0.0,
    sites: Sites = 1,
    anatomy: Annotated[
        Path | None,
        Option(
            metavar="COHORT",
            description="Start from these preprocessed T1 scans, not the template.",
        ),
    ] = None,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    quiet: options.Quiet = False,
) -> None:
    """Simulate paired T1 and PET images with outcomes, ready to train on."""
    simulation = prodromal.simulate_scans(
        output,
        people=people,
        resolution=resolution,
        missing=missing,
        sites=sites,
        anatomy=prodromal.read_cohort(anatomy) if anatomy else None,
        seed=seed,
        jobs=jobs,
        quiet=quiet,
    )
    _print_summary(simulation, output, quiet)


def _print_summary(simulation: "Simulation", output: Path, quiet: bool) -> None:
    subject_count = len(simulation.table)
    if not quiet:
        print_message(
            f"Simulated {subject_count} people. "
            f"Their true risk has an AUC of {simulation.true_auc:.3f}."
        )
    print_message(f"Cohort: {output / 'cohort.csv'}")


add_command(app, "table", simulate_table)
add_command(app, "scans", simulate_scans)
