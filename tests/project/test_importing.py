"""The package loads its parts when they are first used."""

import ast
import pickle
import pydoc
import subprocess
import sys
from pathlib import Path

import pytest

import fastinv as fi

pytestmark = pytest.mark.any_path

PACKAGE = Path(fi.__file__)
NET = "net = fi.Network.from_arrays([[[1, 2]]])"


def loaded_by(code):
    script = f"import sys, pickle, fastinv as fi; {code}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], cwd=PACKAGE.parents[1], text=True).split())


@pytest.mark.parametrize(
    ("code", "spared"),
    [
        ("pass", {"scipy", "fastinv._graph"}),
        (f"{NET}; net([0, 0]); fi.load", {"scipy"}),
        (f"{NET}; assert fi.invert(net, [0.5]).success", {"scipy.special", "scipy.spatial", "scipy.sparse", "pandas"}),
    ],
)
def test_only_what_is_used_is_loaded(code, spared):
    assert not spared & loaded_by(code)


def test_pickles_load_what_they_need():
    old = Path(__file__).parents[1] / "released/0.1.0/inverter.plain.used.pickle"
    new = pickle.dumps(fi.Inverter(fi.Network.from_arrays([[[1, 2]]])))
    code = f"assert type(pickle.load(open({str(old)!r}, 'rb'))) is type(pickle.loads({new!r})) is fi.Inverter"
    assert "fastinv._api._inverter" in loaded_by(code)


def test_type_checkers_and_help_see_every_name():
    imports = [node for node in ast.walk(ast.parse(PACKAGE.read_text())) if isinstance(node, ast.ImportFrom)]
    sources = {alias.name: f"fastinv.{node.module}" for node in imports if node.module for alias in node.names}
    assert set(sources) == set(fi.__all__) <= set(dir(fi))
    assert all(getattr(fi, name) is getattr(sys.modules[module], name) for name, module in sources.items())
    assert fi.diagnose.__doc__.splitlines()[0] in pydoc.plain(pydoc.render_doc(fi))
    with pytest.raises(AttributeError, match="has no attribute 'inverse'"):
        fi.inverse  # noqa: B018
