"""`prodromal preprocess`."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

import prodromal
from prodromal.cli import inputs, options
from prodromal.cli.console import print_message
from prodromal.cli.option_groups import SelectionOptions, add_options, get_table_keywords
from prodromal.errors import InputError

_PetOption = partial(Option, rich_help_panel="PET")
_MAX_PRINTED_SCANS = 10


@add_options(SelectionOptions, exclude=["exclude_columns"])
def preprocess_scans(
    context: Context,
    source: Annotated[
        Path,
        Argument(
            metavar="COHORT|BIDS_DIR",
            description="A table whose columns t1 and pet name NIfTI files or DICOM directories, "
            "or a BIDS data set.",
        ),
    ],
    output: options.OutputDirectory,
    atlas: Annotated[
        Path | None, Option(description="A label image in MNI space.", show_default="AAL")
    ] = None,
    session: Annotated[
        str | None, Option(description="The BIDS session.", show_default="each person's first")
    ] = None,
    tracer: Annotated[
        str | None,
        _PetOption(description="The tracer to expect, and to pick from a BIDS directory."),
    ] = None,
    reference: Annotated[
        str, _PetOption(description="Scale uptake by the pons, cerebellum or brain.")
    ] = "pons",
    pet_fwhm: Annotated[
        float | None,
        _PetOption(
            metavar="MM",
            description="The scans' own resolution, where no column pet_fwhm gives it.",
        ),
    ] = None,
    smooth_to: Annotated[
        float | None, _PetOption(metavar="MM", description="Smooth all scans to this resolution.")
    ] = None,
    pvc: Annotated[
        bool, _PetOption("--pvc", description="Correct regional uptake for partial volume.")
    ] = False,
    subject_column: options.SubjectColumn = None,
    sheet: options.Sheet = None,
    decimal: options.Decimal = None,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    quiet: options.Quiet = False,
) -> None:
    """Turn raw T1 and PET scans into aligned images, regional features and a quality report."""
    from prodromal.files.manifest import Output
    from prodromal.imaging.batch import QUALITY_REPORT_FILE
    from prodromal.report.quality import rank_scans

    if source.is_dir() and get_table_keywords(context):
        raise InputError(
            "--subject-column, --sheet and --decimal apply only to a table, as does --filter."
        )
    Output("preprocess", output, [QUALITY_REPORT_FILE], [source]).validate()
    result = prodromal.preprocess(
        source if source.is_dir() else inputs.read_cohort(context, source),
        output,
        atlas=atlas,
        reference=reference,
        pet_fwhm=pet_fwhm,
        smooth_to=smooth_to,
        pvc=pvc,
        tracer=tracer,
        session=session,
        jobs=jobs,
        scheduler=scheduler,
        quiet=quiet,
    )
    page_path = prodromal.write_quality_page(result)
    scans = rank_scans(result)
    counts = Counter(scan.verdict for scan in scans)
    if counts["fail"] == len(scans):
        first_t1 = next(scan for scan in scans if scan.kind == "T1")
        raise InputError(f"No scan could be used. {first_t1}. See {page_path}.")
    reused_count = sum(scan.stored_scan.reused for scan in scans)
    print_message(
        f"Scans: {counts['pass']} pass, {counts['check']} to check, {counts['fail']} failed."
    )
    for scan in scans[: min(len(scans) - counts["pass"], _MAX_PRINTED_SCANS)]:
        print_message(f"  {scan.verdict:5}  {scan}")
    if reused_count:
        print_message(f"Unchanged since the last run: {reused_count} of {len(scans)}.")
    print_message(f"Features: {output / 'cohort.csv'}\nOverlays: {page_path}")
