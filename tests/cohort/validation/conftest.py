import pytest

from prodromal import InputError, read_cohort
from prodromal.methods.training_config import TrainingConfig
from prodromal.model.enrolment import enrol_training_cohort


@pytest.fixture
def find_errors():
    """Return the issues that stop training on a table. Keywords are those of `read_cohort`."""

    def validate_table(table, *, task=None, **options):
        try:
            enrol_training_cohort(
                read_cohort(table, **options), TrainingConfig.from_options(**task or {})
            )
        except InputError as error:
            if not error.issues:
                raise
            return list(error.issues)
        return []

    return validate_table
