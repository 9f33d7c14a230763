"""The figures of a result, as Matplotlib objects."""

from matplotlib.figure import Figure

from prodromal.evaluation.result import Evaluation
from prodromal.report.sections.page import plot_evaluation_figures
from prodromal.reproduce.figures import plot_reproduction_figures
from prodromal.reproduce.result import Reproduction


def plot_figures(result: Evaluation | Reproduction) -> dict[str, Figure]:
    """Plot the figures of a result's report, to show, restyle or save with `Figure.savefig`.

    To show one in Jupyter, run `%matplotlib inline` first.

    Parameters
    ----------
    result
        The result of `evaluate`, `validate`, `reproduce_dtl` or `reproduce_jsrl`.

    Returns
    -------
    dict of str to matplotlib.figure.Figure
        New figures, by name. An evaluation has `roc` and, where they apply, `calibration`,
        `decision_curve`, `associations`, `brain_map_MODALITY`, `survival_METHOD`,
        `learning_curves_METHOD`, `synthesis_METHOD` and `attention_METHOD`. A reproduction's names
        start with the task and, for JSRL, the test cohort, as in `mci_table2_roc_mri`.
    """
    if isinstance(result, Reproduction):
        return plot_reproduction_figures(result)
    return plot_evaluation_figures(result)
