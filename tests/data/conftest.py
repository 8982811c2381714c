import pytest


@pytest.fixture
def write(tmp_path):
    """Write a file from text, in which | stands for a tab."""

    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.replace("|", "\t").encode())
        return path

    return write


@pytest.fixture(scope="session")
def cells():
    """A cohort's non-zero counts by tumor and gene, after checking that its ledger balances."""

    def cells(cohort):
        total = cohort.ledger.groupby("status")["count"].sum()
        assert total.get("read", 0) == total.get("kept", 0) + total.get("dropped", 0)
        entries = cohort.counts.tocoo()
        return {
            (cohort.tumors[row], cohort.genes[column]): count
            for row, column, count in zip(entries.row, entries.col, entries.data, strict=True)
        }

    return cells


@pytest.fixture(scope="session")
def entry():
    """The count and detail of the one ledger entry whose reason holds some words."""

    def entry(cohort, words):
        (found,) = [row for row in cohort.ledger.to_dict("records") if words in row["reason"]]
        return found["count"], found["detail"]

    return entry


@pytest.fixture(scope="session")
def sequenced():
    """The genes that each tumor was sequenced for."""

    def sequenced(cohort):
        if cohort.panels is None:
            return {tumor: set(cohort.genes) for tumor in cohort.tumors}
        masks = cohort.panels.masks[cohort.panels.index]
        return {tumor: set(cohort.genes[mask]) for tumor, mask in zip(cohort.tumors, masks, strict=True)}

    return sequenced
