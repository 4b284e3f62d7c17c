import csv
import io
import json
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import fpinn
from fpinn.cli import main

pytestmark = pytest.mark.usefixtures("optimized_logistic")
T = np.arange(16.0)
Y = np.round(80 / (1 + 19 * np.exp(-0.6 * T)) + np.sin(5 * T), 2)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run `fpinn fit` on a table in a scratch folder; gives the status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "1")

    def run(text, options=""):
        (tmp_path / "data.csv").write_text(text, encoding="utf-8")
        monkeypatch.setattr(sys, "argv", ["fpinn", "fit", "data.csv", *options.split()])
        with pytest.raises(SystemExit) as end:
            main()
        return end.value.code, *capsys.readouterr()

    return run


def rows(label="", t=T, y=Y):
    return "".join(f"{label}{a},{b}\n" for a, b in zip(t, y, strict=True))


def test_json_holds_the_librarys_result(run):
    status, out, _ = run("time,value\n" + rows(), "--model logistic --fix order=1 --json")
    record, direct = json.loads(out), fpinn.fit(fpinn.models.logistic, T, Y, fixed={"order": 1})
    assert status == 0
    assert record["estimates"] == direct.estimates
    assert (record["stderr"], record["rmse"]) == (direct.stderr, direct.rmse)
    assert record["intervals"]["rate"] == list(direct.interval("rate"))


def test_an_untidy_file_with_dates_gives_the_clean_result_and_counts_what_it_skips(run):
    clean = json.loads(run("time,value\n" + rows(), "--forecast 20 --json")[1])
    lines = [f"{day:02}.03.2024;" + str(y).replace(".", ",") for day, y in enumerate(Y, 1)]
    text = "\r\n".join(["\ufeffYeast, run 2", "", "DATE;Count", *lines[::-1], ";", "17.03.2024;NA"])
    _, out, err = run(text, "--time date --value count --forecast 2024-03-21 --json --plot a.png")
    untidy = json.loads(out)
    assert untidy["estimates"] == clean["estimates"]
    assert untidy["forecast"][0] == clean["forecast"][0] | {"time": "2024-03-21"}
    assert (untidy["t0"], untidy["dropped"]) == ("2024-03-01", 1)
    assert "Skipped 1 row above the table" in err
    assert "Left out 1 row" in err


def test_bad_curves_do_not_stop_the_rest_and_all_share_t0(run, tmp_path):
    text = "well,time,od\n" + rows("flat,", y=0 * T + 1) + rows("=a$b$\x1b,")
    text += rows("late,", T[9:] + 30, Y[2:9]) + rows("typo,") + "typo,16,8o\nlate,47,\n"
    options = "--by well --fix order=1 --out a.csv --plot a.png --forecast 50"
    status, out, err = run(text, options)
    assert status == 0
    assert "t0 = 0" in out
    assert "\x1b" not in out
    assert "flat, logistic: The data are flat" in err
    assert "line 57: '8o' is not a finite number" in err
    assert "Left out 1 row(s) without a value, in late." in err
    with (tmp_path / "a.csv").open() as file:
        table = list(csv.DictReader(file))
    assert [row["group"] for row in table] == ["flat", "'=a$b$\x1b", "late", "typo"]
    assert [row["t0"] for row in table] == ["", "0.0", "0.0", ""]
    assert float(table[1]["capacity_lower"]) < 80 < float(table[1]["capacity_upper"])
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_each_label_has_a_column_and_stays_text_in_any_spreadsheet(run, tmp_path):
    text = "dose,model,time,od\n" + rows("a;=1+1;,x;@y,") + rows("-5,-IPTG,")
    run(text, "--by dose,model --fix order=1 --out a.csv")
    lines = (tmp_path / "a.csv").read_text().splitlines()
    table = [(row["dose"], row["by_model"], row["model"]) for row in csv.DictReader(lines)]
    assert table == [("a;=1+1;", "x;'@y", "logistic"), ("-5", "'-IPTG", "logistic")]
    cells = [cell for row in csv.reader(lines, delimiter=";") for cell in row]
    assert not any(cell.startswith(("=", "@")) for cell in cells)


def test_odd_names_reach_any_terminal_and_an_svg_as_text(run, tmp_path, monkeypatch):
    terminal = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr(sys, "stdout", terminal)
    status, _, err = run("$t_$\x1b[2J,5 μM\x07\n" + rows(), "--wide --fix order=1 --plot a.svg")
    assert status == 0
    assert rb"5 \u03bcM\x07" in terminal.buffer.getvalue()
    assert "\x1b" not in err
    assert ElementTree.parse(tmp_path / "a.svg").getroot().tag.endswith("svg")


def test_a_forecast_is_in_the_files_time_zone(run):
    text = "time,value\n" + rows(t=[f"2024-03-01T{hour:02.0f}:00+09:00" for hour in T])
    record = json.loads(run(text, "--fix order=1 --forecast 2024-03-01T05:00 --json")[1])
    assert record["forecast"][0]["value"] == pytest.approx(80 / (1 + 19 * np.exp(-3)), rel=0.02)


def test_curves_share_a_parameter_over_the_background_of_a_blank(run, tmp_path):
    text = "well,time,od\n" + rows("A,", y=Y + 3) + rows("B,", y=2 * Y + 3)
    text += rows("water,", y=3 + 0.1 * (-1) ** T) + rows("short,", T[:2], Y[:2])
    options = "--by well --shared rate --blank Water --fix order=1 --growth --forecast 20"
    status, out, err = run(text, f"{options} --json --out a.csv --plot a.png --log y")
    record, refused = json.loads(out)
    alone = fpinn.fit(fpinn.models.logistic, T, Y, fixed={"order": 1}).estimates
    assert (status, record["estimates"]["background"]) == (0, pytest.approx(3))
    assert record["estimates"]["rate"] == pytest.approx(alone["rate"], rel=1e-4)
    assert refused["group"] == "short"
    assert "short, logistic: Too few points" in err
    with (tmp_path / "a.csv").open() as file:
        a, b, _ = csv.DictReader(file)
    assert (a["well"], a["rate"]) == ("A", b["rate"])
    for column in ("capacity", "max_rate"):
        assert float(b[column]) == pytest.approx(2 * float(a[column]), rel=1e-3)
    assert "half_time" in run(text, options)[1]


def test_a_kernel_is_fitted_as_its_closed_form_has_it(run):
    y = 50 * np.exp(-0.1 * T) * np.asarray(fpinn.mittag_leffler(-0.3 * T**0.6, 0.6))
    status, out, _ = run(rows(y=y), "--model exponential --kernel tempered:0.1 --json")
    assert status == 0
    assert json.loads(out)["estimates"] == pytest.approx({"order": 0.6, "rate": -0.3, "u0": 50})


def test_models_are_ranked(run, tmp_path):
    _, out, _ = run(rows(), "--model exponential,logistic --bound capacity=50: --out a.json")
    best, other = json.loads((tmp_path / "a.json").read_text())
    assert (best["model"], best["delta_aicc"]) == ("logistic", 0)
    assert other["delta_aicc"] > 10
    assert best["verdict"] in out
    assert "the rate is in (unit of time)^-" in out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--value mass", "no column 'mass'. Its columns are 'time', 'value'"),
        ("--model monod", "no model 'monod'"),
        ("--fix order", "--fix takes the form order=1"),
        ("--fix speed=1", "no parameter 'speed'"),
        ("--bound rate=1", "--bound takes the form rate=0:5"),
        ("--t0 soon", "--t0 takes a number or a date"),
        ("--where time<3", "Too few points"),
        ("--out data.csv", "Cannot write data.csv"),
        ("--shared order", "needs several curves"),
        ("--background some", "a number or 'fit'"),
        ("--forecast 25,5", "Write 25.5 for one"),
        ("--blank A1", "no curve"),
        ("--kernel riesz", "--kernel cannot be"),
        ("--by time", "--time"),
        ("--plot a.docx", "Cannot draw"),
    ],
)
def test_mistakes_get_a_message(run, options, message):
    status, out, err = run("time,value\n" + rows(), options)
    assert (status, out) == (2, "")
    assert message in err
