"""Asking for some of the outputs, and reading what came of it."""

import json
import shlex

import pytest
from commands import folder, identity, run  # noqa: F401

pytestmark = pytest.mark.any_path


@pytest.fixture(autouse=True)
def model(folder):  # noqa: F811
    identity(4).with_names(inputs=list("abcd"), outputs=["duty", "loss, net", "loss", "heat"]).save("four.npz")


@pytest.mark.parametrize(
    "flags",
    [
        "--want 'duty,loss, net=2,heat=top, kW:'",
        """--want '"loss, net"=2, heat="top, kW":, duty'""",
        "--want 'heat=top, kW:' --want 'duty,loss, net=2'",
    ],
)
def test_want_takes_a_list(flags):
    row = run(f"invert four.npz {flags}", 'duty,"top, kW"\n1,3\n').iloc[0]
    assert row[["duty_reached", "loss, net_reached", "loss, net_wanted"]].tolist() == pytest.approx([1, 2, 2], abs=1e-5)
    assert row["heat_reached"] >= 3 - 1e-5 and not {"duty_wanted", "heat_at_least", "loss_wanted"} & set(row.index)


def test_faults_in_a_list_are_named(capsys):
    for wants, message in [("duty,haet", "found no 'haet'"), ("duty,heat=1,duty=2", "one --want"), ("duty,", "''")]:
        run(f"invert four.npz --want {wants}", "duty\n1\n", code=2)
        assert message in capsys.readouterr().err


def test_a_table_with_some_outputs_is_told_the_flag_that_works(capsys):
    table = 'lot,"loss, net",Heat\nA,1,2\n'
    run("invert four.npz", table, code=2)
    flag = capsys.readouterr().err.split("free, add ")[1].split(";")[0]
    assert shlex.split(flag) == ["--want", "loss, net,heat"]
    assert run(f"invert four.npz {flag}", table)[["b", "d"]].iloc[0].tolist() == pytest.approx([1, 2], abs=1e-5)
    for command, other in [("invert", "lot,x\nA,1\n"), ("fit", table)]:
        run(f"{command} four.npz", other, code=2)
        assert "--want" not in capsys.readouterr().err


def test_every_block_says_what_is_out_of_reach(capsys):
    table = run("invert named.npz --want duty,purity=:5 --bound a=0:2 --json", "duty\n" + "1\n" * 99 + "7\n", code=3)
    sentence = "duty is wanted above 2, the highest found within the bounds"
    assert table["out_of_reach"].dropna().to_dict() == {99: sentence} and set(table["purity_at_most"]) == {5}
    assert json.loads(capsys.readouterr().out)["out_of_reach"] == {sentence: 1}
