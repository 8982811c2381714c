import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest


@pytest.mark.slow
def test_the_quick_analysis_writes_every_result_and_resumes(real_data, tmp_path):
    command = [sys.executable, "-m", "analysis.paper", real_data, "--quick", "--output", tmp_path]

    def run():
        subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
        return {path: path.stat().st_mtime_ns for path in tmp_path.glob("quick/steps/**/output.pkl")}

    steps = run()
    assert steps
    assert run() == steps
    assert len(list(tmp_path.glob("quick/*.png"))) == 4
    for name, column in (
        ("gain", "lead"),
        ("ablation", "change"),
        ("table2", "perplexity"),
        ("accuracy", "error"),
    ):
        assert pd.read_csv(tmp_path / f"quick/{name}.csv")[column].notna().all()
