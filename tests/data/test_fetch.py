import gzip
import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from bayes_cozinb.data.fetch import Remote, fetch_tcga
from bayes_cozinb.data.reading import read
from bayes_cozinb.errors import InputError

FILES = {
    "mutations": (
        "m.maf.gz",
        gzip.compress(b"Hugo_Symbol\tTumor_Sample_Barcode\nTP53\tTCGA-AA-0001-01A-11D-A123-08\n"),
    ),
    "labels": (
        "l.tsv",
        b"patient_barcode\taliquot_barcode\tcancer type\nTCGA-AA-0001\tx\t\nTCGA-AA-0001\ty\tCOAD\n",
    ),
}


@pytest.fixture
def remotes(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (served := tmp_path / "served").mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        remotes = {}
        for role, (name, content) in FILES.items():
            (served / name).write_bytes(content)
            url = f"http://127.0.0.1:{server.server_port}/{name}"
            remotes[role] = Remote(name, url, "md5:" + hashlib.md5(content).hexdigest())
        yield remotes
        server.shutdown()


def test_the_download_is_readable_and_cached(remotes, tmp_path):
    maf, clinical = fetch_tcga(tmp_path / "tcga", **remotes)
    assert read(maf, clinical=clinical).clinical["cancer_type"].tolist() == ["COAD"]
    for path in (tmp_path / "served").iterdir():
        path.unlink()
    assert fetch_tcga(tmp_path / "tcga", **remotes) == (maf, clinical)


def test_a_failed_download_leaves_nothing(remotes, tmp_path):
    (tmp_path / "served" / "m.maf.gz").write_bytes(b"cut")
    with pytest.raises(InputError, match="checksum"):
        fetch_tcga(tmp_path / "tcga", progress=False, **remotes)
    (tmp_path / "served" / "m.maf.gz").unlink()
    with pytest.raises(InputError, match="404"):
        fetch_tcga(tmp_path / "tcga", progress=False, **remotes)
    assert {path.name for path in (tmp_path / "tcga").iterdir()} == {"l.tsv", "tcga_cancer_types.tsv"}
