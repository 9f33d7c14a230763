"""`prodromal synthesize`."""

from typer import Context

import prodromal
from prodromal.cli import inputs, options
from prodromal.cli.console import print_message
from prodromal.cli.option_groups import DeviceOptions, SelectionOptions, add_options

_MAX_PRINTED_NOTES = 5


@add_options(DeviceOptions, SelectionOptions, exclude=["exclude_columns"])
def synthesize_images(
    context: Context,
    model_directory: options.ModelDirectory,
    cohort_path: options.CohortPath,
    output: options.OutputDirectory,
    subject_column: options.SubjectColumn = None,
    sheet: options.Sheet = None,
    jobs: options.Jobs = None,
    quiet: options.Quiet = False,
) -> None:
    """Make each person's synthetic PET from their T1, or the reverse, with a trained model."""
    model = inputs.load_model(context, model_directory)
    cohort = inputs.read_cohort(context, cohort_path, model)
    table = prodromal.synthesize(model, cohort, output, quiet=quiet)
    print_message(f"Made synthetic images for {table['file'].count()} of {len(table)} people.")
    noted_rows = table[table["note"] != ""]
    for subject, note in noted_rows[["subject", "note"]].head(_MAX_PRINTED_NOTES).to_numpy():
        print_message(f"  {subject}: {note}")
    if len(noted_rows) > _MAX_PRINTED_NOTES:
        print_message(f"  synthetic.csv has notes on {len(noted_rows) - _MAX_PRINTED_NOTES} more.")
    if pair_count := table["ssim"].count():
        print_message(
            f"Within the brain, against {pair_count} real images (unfair if they were trained on):"
        )
        for name, prefix in {"synthetic": "", "training mean": "mean_"}.items():
            ssim, psnr = (table[f"{prefix}{metric}_brain"].mean() for metric in ("ssim", "psnr"))
            print_message(f"  {name:13}  SSIM {ssim:.3f}  PSNR {psnr:.2f} dB")
    print_message(f"Images and synthetic.csv: {output}")
