"""Files that others saved."""

import json

import numpy as np
import pandas as pd
import pytest
from reference import SHARED, needs_shared, published, read_published

import fastinv as fi
from fastinv._cli import main

pytestmark = needs_shared
FOLDER = SHARED / "networks"


@pytest.mark.parametrize("name", published())
def test_files_match_their_reference_outputs(name):
    (path,) = (path for path in FOLDER.glob(f"{name}.*") if path.suffix in (".onnx", ".keras", ".h5"))
    model, reference = read_published(name)
    y = fi.load(path)(reference["x"])
    np.testing.assert_allclose(y, reference["y"], atol=1e-5 * np.abs(y).max())
    np.testing.assert_allclose(y, model(reference["x"]), atol=1e-12 * np.abs(y).max())


def test_the_reformer_in_physical_units_there_and_back(tmp_path, capsys):
    model = [str(FOLDER / "idaes_reformer.keras"), "--settings", str(FOLDER / "idaes_reformer.scaling.json")]
    runs, y, x = FOLDER / "idaes_reformer.csv", tmp_path / "y.csv", tmp_path / "x.parquet"
    assert main(["predict", model[0], str(runs), "-o", str(y), *model[1:]]) == 0
    predicted = pd.read_csv(y)
    assert np.corrcoef(predicted["Steam_Flow"], predicted["Steam_Flow_given"])[0, 1] > 0.999
    assert main(["invert", model[0], str(y), "-o", str(x), "--json", *model[1:]]) == 0
    assert json.loads(capsys.readouterr().out)["statuses"]["SOLVED"] == 2800
    found = pd.read_parquet(x)
    np.testing.assert_allclose(found["Bypass_Fraction"], found["Bypass_Fraction_given"].astype(float), atol=1e-5)
