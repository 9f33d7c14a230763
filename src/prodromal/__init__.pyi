# The public names. lazy_loader reads this stub at run time, and type checkers read it too.
from .cohort.cohort import Cohort as Cohort
from .cohort.reader import read_cohort as read_cohort
from .cohort.tasks import Task as Task
from .cohort.visits.builder import BuiltCohort as BuiltCohort
from .cohort.visits.builder import build_cohort as build_cohort
from .errors import InputError as InputError
from .errors import LeakageError as LeakageError
from .evaluation.api import evaluate as evaluate
from .evaluation.api import validate as validate
from .evaluation.images.synthesis import synthesize as synthesize
from .evaluation.result import Evaluation as Evaluation
from .imaging.batch import preprocess as preprocess
from .inspection.inspector import Inspection as Inspection
from .inspection.inspector import inspect as inspect
from .methods.registry import own_method as own_method
from .methods.tabular.estimators import AutoClassifier as AutoClassifier
from .methods.tabular.estimators import DomainTransferClassifier as DomainTransferClassifier
from .methods.tabular.estimators import GaussianProcess as GaussianProcess
from .methods.tabular.estimators import LaplacianSVC as LaplacianSVC
from .methods.tabular.estimators import MultiKernelSVC as MultiKernelSVC
from .methods.tabular.estimators import PooledLogisticRegression as PooledLogisticRegression
from .model.model import Model as Model
from .model.model import load_model as load_model
from .model.recalibration import recalibrate as recalibrate
from .model.training import train as train
from .plotting import plot_figures as plot_figures
from .report.evaluation import write_report as write_report
from .report.quality import write_quality_page as write_quality_page
from .report.subject_report import write_person_pages as write_person_pages
from .reproduce.dtl import reproduce_dtl as reproduce_dtl
from .reproduce.jsrl import reproduce_jsrl as reproduce_jsrl
from .reproduce.report import write_reproduction as write_reproduction
from .reproduce.result import Reproduction as Reproduction
from .simulate.scans import simulate_scans as simulate_scans
from .simulate.table import simulate_table as simulate_table

__version__: str
__all__ = [
    "AutoClassifier",
    "BuiltCohort",
    "Cohort",
    "DomainTransferClassifier",
    "Evaluation",
    "GaussianProcess",
    "InputError",
    "Inspection",
    "LaplacianSVC",
    "LeakageError",
    "Model",
    "MultiKernelSVC",
    "PooledLogisticRegression",
    "Reproduction",
    "Task",
    "build_cohort",
    "evaluate",
    "inspect",
    "load_model",
    "own_method",
    "plot_figures",
    "preprocess",
    "read_cohort",
    "recalibrate",
    "reproduce_dtl",
    "reproduce_jsrl",
    "simulate_scans",
    "simulate_table",
    "synthesize",
    "train",
    "validate",
    "write_person_pages",
    "write_quality_page",
    "write_report",
    "write_reproduction",
]
