import shutil

import pandas as pd
import pytest

from bayes_cozinb.data.reading import read
from bayes_cozinb.errors import InputError


@pytest.fixture
def study(write):
    write("s/meta_study.txt", "cancer_study_identifier: s\n")
    write("s/data_mutations_uncalled.txt", "Hugo_Symbol|Tumor_Sample_Barcode\nBRAF|p1\n")
    write("s/case_lists/cases_sequenced.txt", "stable_id: s_sequenced\ncase_list_ids: p1|p2|exome\n")
    write(
        "s/data_gene_panel_matrix.txt", "SAMPLE_ID|cna|mutations\np1|B|A\np2|B|A\nexome|NA|NA\nlisted|B|NA\n"
    )
    write("s/data_gene_panel_a.txt", "stable_id: A\ngene_list: TP53|MLL2|EGFR\n")
    write(
        "s/data_clinical_sample.txt",
        "#Patient|Sample\n#STRING|STRING\nPATIENT_ID|SAMPLE_ID\nu|p1\nu|p2\nv|exome\nw|listed\n",
    )
    write("s/data_clinical_patient.txt", "PATIENT_ID|AGE\nu|50\nv|60\nw|70\n")
    return write(
        "s/data_mutations.txt", "Hugo_Symbol|Tumor_Sample_Barcode\nTP53|p1\nKMT2D|p1\nTTN|exome\n"
    ).parent


def test_a_study_is_read_whole(study, cells, sequenced, entry):
    cohort, panel = read(study), {"TP53", "MLL2", "EGFR"}
    assert cells(cohort) == {("p1", "TP53"): 1, ("p1", "KMT2D"): 1, ("exome", "TTN"): 1}
    assert sequenced(cohort) == {"p1": panel | {"KMT2D"}, "p2": panel, "exome": panel | {"KMT2D", "TTN"}}
    assert cohort.clinical["AGE"].to_dict() == {"exome": 60, "p1": 50, "p2": 50}
    assert entry(cohort, "data_clinical_sample.txt that match no") == (1, "listed")
    assert sequenced(cohort.on_genes(["EGFR", "APC"])[0]) == {
        "exome": {"EGFR", "APC"},
        "p1": {"EGFR"},
        "p2": {"EGFR"},
    }


def test_a_downloaded_archive_keeps_its_panels(study, tmp_path, sequenced):
    archive = shutil.make_archive(tmp_path / "download", "gztar", tmp_path, "s")
    assert sequenced(read(archive)) == sequenced(read(study))


def test_mutations_beside_a_study_are_not_passed_over(study, write, entry):
    assert entry(read(study.parent), "not read") == (1, "data_mutations_uncalled.txt")
    write("more.maf", "Hugo_Symbol|Tumor_Sample_Barcode\nBRAF|z\n")
    with pytest.raises(InputError, match="on its own"):
        read(study.parent)


def test_an_absent_panel_is_refused_until_it_is_given(study, tmp_path, sequenced):
    whole = sequenced(read(study))
    moved = (study / "data_gene_panel_a.txt").rename(tmp_path / "elsewhere.txt")
    with pytest.raises(InputError, match="panel A, whose gene list is absent"):
        read(study)
    assert sequenced(read(study, panel=moved)) == whole


def test_a_users_table_of_patients_joins_too(study):
    cohort = read(study, clinical=pd.DataFrame({"patient_id": ["u"], "arm": ["x"]}))
    assert cohort.clinical["arm"].fillna("").tolist() == ["", "x", "x"]
    assert "AGE" in cohort.clinical


def test_a_sample_may_share_its_patients_id(study, write):
    write("s/data_clinical_sample.txt", "PATIENT_ID|SAMPLE_ID\np1|p1\np1|p2\nv|exome\n")
    write("s/data_clinical_patient.txt", "PATIENT_ID|AGE\np1|50\nv|60\n")
    assert read(study).clinical["AGE"].tolist() == [60, 50, 50]


def test_one_panel_for_a_plain_list(write, sequenced):
    calls = pd.DataFrame({"sample": ["a", "b"], "gene": ["TP53", "KRAS"]})
    files = ["TP53\nEGFR\n", "TP53, EGFR", "Gene,Exons\nTP53,11\nEGFR,28\n", "gene_list:|TP53|EGFR\r\n"]
    for panel in (["TP53", "EGFR"], *(write(f"{n}.txt", content) for n, content in enumerate(files))):
        cohort = read(calls, panel=panel).on_genes(["TP53", "EGFR", "KRAS", "APC"])[0]
        assert sequenced(cohort) == {"a": {"TP53", "EGFR"}, "b": {"TP53", "EGFR", "KRAS"}}
    for panel in ([], ["ENSG00000141510"], "absent.txt"):
        with pytest.raises(InputError):
            read(calls, panel=panel)


def test_the_real_study(real_data, entry):
    cohort = read(real_data / "formats" / "cbioportal_nsclc_pd1_msk_2018")
    assert (len(cohort.tumors), cohort.burden.sum()) == (240, 2495)
    assert [entry(cohort, f"panel IMPACT{size}")[0] for size in (341, 410, 468)] == [56, 164, 20]
    assert entry(cohort, "off their tumor's panel")[1] == "AMER1, INSRR, KMT2A, KMT2D"
    assert cohort.clinical["AGE"].notna().all()
