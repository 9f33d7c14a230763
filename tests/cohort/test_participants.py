import numpy as np
import pytest

from prodromal import InputError, read_cohort
from prodromal.cohort.eligibility import enrol_participants
from prodromal.cohort.groups import GROUPS
from prodromal.cohort.tasks import TASKS, resolve_task

ANY_MCI, ANY_CN = "MCI pMCI sMCI", "CN pCN sCN"


@pytest.mark.parametrize(
    ("task", "expected"),
    {
        "mci": ["pMCI", "sMCI", "AD", "CN sCN"],
        "scd": ["pSCD", "sSCD", "MCI pCN pMCI sMCI", "sCN"],
        "cn": ["pCN", "sCN", "MCI pMCI pSCD sMCI", "sCN sSCD"],
        "mci-vs-cn": [ANY_MCI, ANY_CN, "AD", ANY_CN],
        "ad-vs-mci": ["AD", ANY_MCI, "AD", ANY_CN],
    }.items(),
)
def test_each_task_has_its_groups_and_accounts_for_everyone(make_table, task, expected):
    participants = enrol_participants(
        read_cohort(make_table(dict.fromkeys(GROUPS, 2))), TASKS[task]
    )
    groups = participants.cohort.people["group"]
    actual = [
        " ".join(sorted(set(groups[domain & class_mask])))
        for domain in (participants.target, participants.auxiliary)
        for class_mask in (participants.positive, ~participants.positive)
    ]
    assert actual == expected
    assert len(groups) + len(participants.excluded) == 2 * len(GROUPS)


def test_every_excluded_person_has_a_reason(make_table):
    table = make_table({"pMCI": 9}).assign(qc="pass", qc_reason="", converted=0)
    table["group"] = ["pMCI", "sMCI", "MCI", "MCI", "", "FTD", "AD", "sMCI", "sMCI"]
    table.loc[3, "converted"] = 2  # a non-converter, who takes part
    table.loc[7, ["qc", "qc_reason"]] = "fail", "motion"
    table.loc[8, table.filter(like=".").columns] = np.nan
    assert enrol_participants(read_cohort(table), TASKS["mci"]).excluded["reason"].tolist() == [
        "outcome unknown",
        "no group given",
        "group not used by this task",
        "the other auxiliary class is absent",
        "failed quality control: motion",
        "no values for any feature",
    ]


def test_custom_labels_match_in_any_spelling(make_table):
    table = make_table({"Impaired": 2, "IMPAIRED": 1, "Control": 4, "1.0": 1})
    participants = enrol_participants(
        read_cohort(table), resolve_task(positive=["impaired", "1"], negative="Control")
    )
    assert participants.get_class_sizes(participants.target) == (4, 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"positive": "a"}, "both `positive` and `negative`"),
        ({"task": "mci", "positive": "a", "negative": "b"}, "not both"),
        ({"positive": "CN", "negative": "nc"}, "both positive and negative"),
        ({"aux_positive": "AD"}, "both `aux_positive` and `aux_negative`"),
        ({"task": "ftd"}, "no task 'ftd'"),
    ],
)
def test_an_invalid_task_raises(options, message):
    with pytest.raises(InputError, match=message):
        resolve_task(**options)


def test_labels_from_two_windows_raise(make_table):
    table = make_table().assign(window=np.resize([24, 36], 55))
    with pytest.raises(InputError, match="24 and 36 months"):
        enrol_participants(read_cohort(table), TASKS["mci"])
