import textwrap
from types import SimpleNamespace

import pytest

from prodromal import build_cohort


@pytest.fixture
def build_from_text(tmp_path):
    """Build a cohort from tables given as text. `rows` is its table, indexed by subject."""

    def build_from_texts(*texts, **options):
        paths = [tmp_path / f"table{number}.csv" for number in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(textwrap.dedent(text).strip() + "\n", encoding="utf-8")
        built = build_cohort(*paths, **options)
        rows = built.table.set_index("subject")
        return SimpleNamespace(
            rows=rows,
            groups=rows["group"].to_dict(),
            features=[name for name in rows if "." in name],
            people=built.people.set_index("subject"),
            summary=built.summary,
        )

    return build_from_texts
