"""`prodromal predict`."""

from pathlib import Path
from typing import Annotated

from typer import Context, Option

from prodromal.cli import inputs, options
from prodromal.cli.console import print_message
from prodromal.cli.option_groups import DeviceOptions, SelectionOptions, add_options
from prodromal.cli.options import parse_list
from prodromal.errors import InputError


@add_options(DeviceOptions, SelectionOptions)
def predict_risks(
    context: Context,
    model_directory: options.ModelDirectory,
    cohort_path: options.CohortPath,
    output: Annotated[Path, options.OutputOption(metavar="FILE", description="The CSV to write.")],
    report: Annotated[
        Path | None,
        Option(metavar="DIR", description="Also write a page for each person, in this directory."),
    ] = None,
    horizon: Annotated[
        list[float] | None,
        Option(
            metavar="MONTHS", description="For cox: give the risk by this time. May be repeated."
        ),
    ] = None,
    hide: options.Hide = None,
    threshold: options.Threshold = None,
    outcome_name: options.OutcomeName = None,
    subject_column: options.SubjectColumn = None,
    group_column: options.GroupColumn = None,
    site_column: options.SiteColumn = None,
    modality: options.Modality = None,
    sheet: options.Sheet = None,
    decimal: options.Decimal = None,
    jobs: options.Jobs = None,
    quiet: options.Quiet = False,
) -> None:
    """Give each person in a table a risk."""
    from prodromal.files.csv_writer import write_csv
    from prodromal.files.manifest import Output
    from prodromal.model.storage import list_model_files

    if cohort_path.is_dir() or ".nii" in cohort_path.suffixes:
        raise InputError(
            f"{cohort_path} is not a table. List raw scans in one with the columns 'subject' and "
            "'t1', run `prodromal preprocess TABLE -o DIR`, and predict on DIR/cohort.csv."
        )
    if output.suffix.lower() in (".xlsx", ".xls", ".tsv"):
        raise InputError(f"{output}: risks are written as CSV. End the name in .csv.")
    # The manifest belongs beside the target of a link.
    path = output.resolve() if output.is_symlink() and output.exists() else output
    input_paths = [cohort_path, context.params["config"], *list_model_files(model_directory)]
    risks_output = Output("predict", path.parent, [path.name], input_paths)
    risks_output.validate()
    model = inputs.load_model(context, model_directory)
    model = model.replace_threshold(threshold).replace_outcome_name(outcome_name)
    cohort = inputs.read_cohort(context, cohort_path, model, is_labelled=False)
    if report:
        from prodromal.report.subject_report import validate_person_pages, write_person_pages

        validate_person_pages(cohort, report)
        if output.resolve() == report.resolve() or output.suffix == ".html":
            raise InputError("-o names the CSV, and --report a directory. They must differ.")
    risks = model.predict(cohort, hide=parse_list(hide), horizons=horizon or ())
    if risks["score"].isna().all():
        raise cohort.table.build_error(f"nobody could be scored. The first is {risks['note'][0]}.")
    with risks_output.stage() as staging_directory:
        write_csv(risks, staging_directory / path.name)
    print_message(
        f"Scored {risks['predicted'].count()} of {len(risks)} people: "
        f"{risks['predicted'].sum()} are above the threshold for {model.task.outcome}."
    )
    if not quiet:
        for note, count in risks["note"][risks["note"] != ""].value_counts().head(3).items():
            print_message(f"Note on {count} of them: {note}")
    print_message(f"Risks: {output}")
    if report:
        index_path = write_person_pages(model, cohort, report, hide=parse_list(hide), risks=risks)
        print_message(f"Pages: {index_path}")
