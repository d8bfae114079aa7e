import base64
import csv
import gzip
import io
import re
import subprocess
import sys

import matplotlib
import numpy as np
import pytest
from sklearn.metrics import r2_score, root_mean_squared_error

from cgu_domainbed.cli import main
from cgu_domainbed.reports.leaderboard.plots import PICTURES
from cgu_domainbed.reports.leaderboard.reading import read_sweep
from cgu_domainbed.reports.leaderboard.scores import leaderboard

AWKWARD = "[a]_b & 50% <i>#$x^$|\\ α é ő 中"


def regression(y):
    moments = {"mean_square": np.mean(y**2), "variance": np.var(y)}
    return {
        "metric": "1-relative_mse",
        "target_unit": "kPa",
        "target_moments": {"env0_in": moments, "env1_in": moments},
        "environments": ["1:1", AWKWARD],
        "simulated": True,
    }


@pytest.fixture
def mixed_sweep(write_job):
    for env in range(3):
        for dataset in ("ColoredMNIST", "A_dataset_with_a_very_long_name"):
            write_job([0.3 + env / 7], [env], dataset=dataset, recorded={"cache": "/home/me/cache"})
            write_job([0.8], [env], dataset=dataset, algorithm=AWKWARD, done=env > 0)
    for env in range(2):
        write_job([[(0.9, 0.8)] * 2], [env], dataset="Sheet", recorded=regression(np.arange(5.0)))


def test_regression_in_its_own_units(write_job, cell):
    y = np.random.default_rng(0).normal(50, 10, 100)
    predictions = [y + np.linspace(-spread, spread, 100) for spread in (3, 9)]
    errors = [np.sum((predicted - y) ** 2) / np.sum(y**2) for predicted in predictions]
    for env, error in enumerate(errors):
        write_job([[(1 - error, 0.0)] * 2], [env], dataset="Sheet", recorded=regression(y))
    truths = {
        "relative_mse": [100 * error for error in errors],
        "rmse": [root_mean_squared_error(y, predicted) for predicted in predictions],
        "r2": [r2_score(y, predicted) for predicted in predictions],
    }
    for metric, (best, worst) in truths.items():
        assert float(cell(metric=metric, domain="1:1")["mean"]) == pytest.approx(best)
        assert float(cell(metric=metric, domain="Worst")["mean"]) == pytest.approx(worst)


def test_regression_is_labelled_and_never_averaged_with_accuracy(mixed_sweep, report):
    text = report("--brief", "--selection", "training-domain")
    assert text.count("Sheet") == text.count("Sheet (simulated)") == 3 and "RMSE (kPa)" in text
    averages = text.split("### Averages")[1]
    assert "ColoredMNIST" in averages and "Sheet" not in averages


def test_latex_compiles(mixed_sweep, report, tmp_path, pdflatex):
    report("--output", tmp_path / "report.tex", "--baseline", AWKWARD)
    pdflatex("report.tex")


def test_names_cannot_break_the_markup(mixed_sweep, report):
    page = report("--format", "html")
    assert "<i>" not in page and "&lt;i&gt;" in page
    table = report("--selection", "oracle").split("\n\n| ")[1].split("\n\n")[0]
    assert len({line.replace("\\|", "").count(" | ") for line in table.splitlines()}) == 1


@pytest.mark.parametrize("name", ["records.jsonl", "records.jsonl.gz"])
def test_an_export_gives_the_same_report(mixed_sweep, report, tmp_path, capsys, name):
    export, again = tmp_path / name, tmp_path / f"again-{name}"
    report("--export", export)
    report("--export", again, path=export)
    assert export.read_bytes() == again.read_bytes()
    content = gzip.decompress(export.read_bytes()) if name.endswith(".gz") else export.read_bytes()
    assert str(tmp_path).encode() not in content and b"home/me" not in content
    for format in ("markdown", "csv"):
        assert report("--format", format, path=export) == report("--format", format).replace("/home/me/", "")

    export.write_bytes(content[: content.rindex(b"\n", 0, -1)])
    assert main(["report", str(export)]) == 1 and "damaged" in capsys.readouterr().err


def test_plot_names_its_panels_and_is_reproducible(mixed_sweep, report, tmp_path):
    with pytest.warns(UserWarning, match="No installed font"):
        for name in ("a.svg", "b.svg"):
            report("--plot", tmp_path / name)
    picture = (tmp_path / "a.svg").read_text()
    assert picture == (tmp_path / "b.svg").read_text()
    assert all(text in picture for text in ("Sheet (simulated)", "-90%", "no result", "Training-domain"))


def test_reports_need_neither_torch_nor_the_host(mixed_sweep, folder):
    block = "import sys; sys.modules.update(torch=None, domainbed=None, matplotlib=None, pandas=None)"
    code = f"{block}; from cgu_domainbed.cli import main; sys.exit(main())"
    subprocess.run([sys.executable, "-c", code, "report", folder], check=True, capture_output=True)


@pytest.mark.filterwarnings("ignore:Text that a spreadsheet")
def test_names_stay_text_in_the_csv(write_job, report):
    recorded = regression(np.arange(5.0)) | {"environments": ["-A1", "-90%"], "target_unit": "@kPa"}
    for name, score in (("=SUM(A1)", -9.0), ("+A1", 0.5)):
        write_job([[(score, 0.5)] * 2], dataset="=data", algorithm=name, recorded=recorded)
    rows = list(csv.DictReader(io.StringIO(report("--format", "csv", "--baseline", "+A1"))))
    assert {row["algorithm"] for row in rows} == {"'=SUM(A1)", "'+A1"}
    assert {"'-A1", "-90%"} < {row["domain"] for row in rows}
    signed = {cell for row in rows for cell in row.values() if cell.startswith(tuple("=+-@"))} - {"-90%"}
    assert signed and all(float(cell) < 0 for cell in signed)


def test_curves_are_those_of_the_chosen_draw(write_job, folder):
    write_job([[(0.1, 0.0), (0.0, 0.5), (0.0, 0.7)], [(0.3, 0.0), (0.0, 0.9), (0.0, 0.7)]])
    write_job([0.2, 0.4], draw=1)
    above, below = PICTURES["curves"].figure(leaderboard(read_sweep(folder), ["training-domain"])).axes
    for axes, expected in ((above, [[0, 60], [100, 80]]), (below, [[0, 10], [100, 30]])):
        (curve,) = axes.lines
        assert curve.get_xydata() == pytest.approx(np.array(expected))
        assert curve.get_markevery() == [1]


def test_curves_go_to_a_file_and_into_the_page(write_job, report, tmp_path):
    write_job([0.2, 0.4, 0.3], algorithm="_hidden $x")
    page = report("--format", "html", "--curves", tmp_path / "curves.svg")
    (picture,) = re.findall(r"base64,([^\"]+)", page)
    for svg in (base64.b64decode(picture).decode(), (tmp_path / "curves.svg").read_text()):
        assert "_hidden $x" in svg and "Held out: +90%" in svg
    assert "<img" not in report("--format", "html", "--brief")


def test_labels_stay_text_under_the_users_matplotlibrc(write_job, report, tmp_path):
    write_job(algorithm=r"50% & \more")
    with matplotlib.rc_context({"text.usetex": True}):
        report("--plot", tmp_path / "plot.pdf")
    assert b"/Type3" not in (tmp_path / "plot.pdf").read_bytes()


@pytest.mark.parametrize(
    ("label", "written"),
    [("&lt; R&D", r"\&lt; R&D"), ("# a", r"\# a"), ("1. a", r"1\. a"), ("- a", r"\- a"), (">a", r"\>a")],
)
def test_a_label_starts_no_markdown(write_job, report, label, written):
    write_job(algorithm=label)
    assert f"\n- {written}: lr=0.5" in (text := report()) and "| +90% " in text


def test_an_export_names_a_damaged_file_without_its_path(write_job, report, tmp_path):
    (write_job() / "sources.json").write_text("[")
    report("--export", export := tmp_path / "records.jsonl")
    assert '"job0/sources.json is damaged' in export.read_text()


def test_an_errors_curves_have_plain_numbers_on_their_log_scale(write_job, report, tmp_path):
    write_job([0.0, 0.9, 0.99], recorded={"metric": "1-relative_mse"})
    report("--curves", tmp_path / "curves.svg")
    assert "<!-- 100 -->" in (svg := (tmp_path / "curves.svg").read_text()) and "mathdefault" not in svg
