import inspect

import pandas as pd

import prodromal


def test_dataframe_and_path_give_the_results_of_a_cohort(make_table, tmp_path):
    training, test = make_table(), make_table(seed=1, prefix="Q")
    training.to_csv(tmp_path / "training.csv", index=False)
    test.to_csv(tmp_path / "test.csv", index=False)
    expected, *results = (
        prodromal.evaluate(cohort, methods=["auto"], test=test_source, jobs=1, quiet=True)
        for cohort, test_source in [
            (prodromal.read_cohort(training), prodromal.read_cohort(test)),
            (training, test),
            (str(tmp_path / "training.csv"), tmp_path / "test.csv"),
        ]
    )
    for result in results:
        pd.testing.assert_frame_equal(result.predictions, expected.predictions)
    assert results[1].config["test"] == str(tmp_path / "test.csv")


def test_accept_config_preserves_the_signature():
    parameters = inspect.signature(prodromal.evaluate).parameters
    assert {"cohort", "config", "test", "folds"} <= parameters.keys()
