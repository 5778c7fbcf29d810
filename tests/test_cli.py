import json
import os
import signal
import subprocess
import sys

import numpy as np
import pytest

import jaxbound as jb
from jaxbound import cli
from jaxbound.cli import _data, _demo

X = np.random.default_rng(0).random((500, 10), np.float32)
FLOOR = "floor x.npy --latent 1 8 --code sigmoid"
BOUND = "bound --dim 100 --latent 1 4 20 70"
LOCAL_MESH = _data.local_mesh


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Run a command in a folder that holds x.npy, on one device, and give what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_data, "local_mesh", lambda: None)
    np.save("x.npy", X)

    def run(command, status=0):
        try:
            returned = cli.main(command.split())
        except SystemExit as stop:
            returned = stop.code
        out, err = capsys.readouterr()
        assert returned == status, err
        if status:
            assert (out, err.count("\n")) == ("", 1)
            return err
        if "--json" in command:
            return json.loads(out, parse_constant=pytest.fail)
        return " ".join(out.split())

    return run


def column(rows, name):
    return [row[name] for row in rows]


def test_bound(run):
    command = f"{BOUND} --lipschitz 0.31640625 --entropy -0e0 --target 5.5"
    report = run(f"{command} --json")
    rows = report["bounds"]
    assert column(rows, "tube") == pytest.approx([5.806, 5.660, 4.901, 2.787], abs=1e-3)
    assert column(rows, "noise") == pytest.approx([5.364, 4.295, 1.058, 0], abs=1e-3)
    assert rows[-1]["log_noise"] is None
    assert column(rows, "ruled_out") == [True, True, False, False]
    assert [k > 0.3164 for k in column(rows, "least_lipschitz")] == column(rows, "ruled_out")
    text = run(command)
    assert "20 4.901 0.04901 1.058" in text
    assert f"every latent size below {report['least_latent']:.0f}" in text


def test_bound_beyond_the_noise_bound_and_beyond_floats(run):
    assert "noise" not in run(f"{BOUND} --lipschitz 5 --entropy 12 --json")["bounds"][0]
    exponent = jb.bounds.tube_bound(100, [70], 1e300, 0).log_value[0] / np.log(10)
    assert f"70 10^{exponent:.1f}" in run(f"{BOUND} --lipschitz 1e300 --entropy 0")
    assert "least K for 4.5" in run(f"{BOUND} --entropy 0 --target 4.5")


def test_floor_is_the_librarys_and_says_what_it_assumes(run):
    floor = jb.mse_floor(jb.survey(X), [1, 8], 5.0, code="sigmoid")
    command = f"{FLOOR} --lipschitz 5 --target 0.1"
    rows = run(f"{command} --json")["floors"]
    for name in ("value", "per_feature", "certified", "pca"):
        assert column(rows, name) == getattr(floor, name).tolist()
    assert column(rows, "conditional") == [None, None]
    assert column(rows, "ruled_out") == [True, False]
    text = run(command)
    for phrase in [
        f"1 {floor.value[0]:.4g} {floor.per_feature[0]:.4g} {floor.pca[0]:.4g} ruled out",
        "8 no information",
        "Latent 8. No information: such a decoder",
        "rules out every latent size up to 1.",
        "probability 99%",
        "independent rows, a code in [0,1], and a decoder with Lipschitz constant K ≤ 5",
    ]:
        assert phrase in text
    assert "onditional" not in text


def test_floor_keeps_conditional_figures_apart(run):
    command = "floor x.npy --latent 1 8 --code tanh --lipschitz 2.5 --entropy 0 --target 1e-9"
    rows = run(f"{command} --json")["floors"]
    expected = jb.bounds.tube_bound(10, [1, 8], 5, 0).value
    np.testing.assert_allclose(column(rows, "conditional"), expected, rtol=1e-4)
    text = run(command)
    assert "ruled out, given the entropy" in text
    assert "up to 1, and every latent size up to 8 if the entropy holds" in text
    assert "0.00 nats in 10 dimensions (given)" in text


def test_floor_says_when_an_estimate_was_lowered(run):
    assert "(gaussian, lowered from" in run(f"{FLOOR} --lipschitz 5 --entropy gaussian")


def test_floor_without_a_constant_gives_the_least_one(run):
    rows = run(f"{FLOOR} --target 0.3 --json")["floors"]
    floor = jb.mse_floor(jb.survey(X), [1, 8], column(rows, "least_lipschitz"), code="sigmoid")
    np.testing.assert_allclose(floor.value, 0.3, rtol=1e-3)
    np.testing.assert_allclose(column(rows, "pca"), floor.pca, rtol=1e-6)
    assert "1 no information" in run(f"{FLOOR} --target 30")
    both = run(f"{FLOOR} --target 0.3 --entropy 0 --json")["floors"]
    assert column(both, "least_lipschitz") == column(rows, "least_lipschitz")
    assert both[0]["least_lipschitz_conditional"] > both[0]["least_lipschitz"]


@pytest.mark.parametrize(
    ("question", "drawn"),
    [("--lipschitz 5 --target 0.3", "certified floor, K ≤ 5"), ("--target 0.3", "least K")],
)
def test_floor_saves_a_plot_and_replaces_it_only_if_asked(question, drawn, run, tmp_path):
    picture, command = tmp_path / "f.svg", f"{FLOOR} {question} --plot f.svg"
    picture.write_text("mine")
    assert "f.svg exists: choose another name, or pass --overwrite" in run(command, 1)
    assert picture.read_text() == "mine"
    assert run(f"{command} --overwrite --json")["plot"] == "f.svg"
    assert drawn in picture.read_text("utf-8")


def test_a_plot_that_cannot_be_saved_is_refused_before_the_survey(run, monkeypatch):
    monkeypatch.setattr(jb, "survey", lambda *_, **__: pytest.fail("surveyed"))
    command = f"{FLOOR} --lipschitz 5 --plot"
    assert "make the folder absent first" in run(f"{command} absent/f.png", 1)
    assert "must end in one of .png" in run(f"{command} x.npy --overwrite", 1)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert 'pip install ".[plot]"' in run(f"{command} f.png", 1)


def test_a_subsample_is_mentioned(run, monkeypatch):
    survey = jb.survey
    monkeypatch.setattr(jb, "survey", lambda x, **options: survey(x, max_rows=499, **options))
    assert "subsample of 499 rows" in run(f"{FLOOR} --lipschitz 5")


def test_entropy_uses_every_local_device(run, monkeypatch):
    expected = jb.entropy.kde(X, bandwidth=0.3, leave_one_out=True).value
    monkeypatch.setattr(_data, "local_mesh", LOCAL_MESH)
    kde, sizes = jb.entropy.kde, []

    def spy(x, *, mesh, **options):
        sizes.append(mesh.size)
        return kde(x, mesh=mesh, **options)

    monkeypatch.setattr(jb.entropy, "kde", spy)
    report = run("entropy x.npy --method kde --bandwidth 0.3 --leave-one-out --json")
    assert report["value"] == pytest.approx(float(expected), rel=1e-5)
    assert sizes == [8]


def test_entropy_knows_the_step_of_images(run):
    images = np.random.default_rng(0).integers(0, 16, (150, 1, 2), np.uint8)
    np.savez("images.npz", images=images, labels=np.arange(150))
    np.save("scaled.npy", images / 255)
    report = run("entropy images.npz --key images --json")
    assert report["step"] == 1 / 255
    assert report["value"] == pytest.approx(2 * np.log(16 / 255), abs=0.15)
    assert report["method"] in report["scores"]
    assert "--step" in run("entropy scaled.npy", status=1)
    assert "--key" in run("entropy images.npz", status=1)
    assert "leaves out bias" in run("entropy images.npz --key images --method principal")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "bad.npy: No such file"),
        (b"", "bad.npy is empty"),
        (b"1,2\n3,4\n", """python -c 'import numpy as np; np.save("bad1.npy", np.loadtxt("""),
        (X[:1], "bad.npy needs at least 2 rows"),
        (X * np.nan, "bad.npy contains NaN"),
        (np.array(["a", "b"]), "not real numbers"),
    ],
)
@pytest.mark.parametrize("command", ["entropy x.npy", f"{FLOOR} --lipschitz 1 --json"])
def test_a_bad_file_gets_one_line(command, content, message, run, tmp_path):
    if isinstance(content, bytes):
        (tmp_path / "bad.npy").write_bytes(content)
    elif content is not None:
        np.save("bad.npy", content)
    assert message in run(command.replace("x.npy", "bad.npy"), status=1)


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("", 2, "required: command"),
        (FLOOR, 2, "give --lipschitz for floors, or --target"),
        ("floor x.npy --latent 1 --lipschitz 1", 2, "required: --code"),
        (f"{FLOOR} --lipschitz -1e-3", 2, "--lipschitz: must be a number, at least 0"),
        (f"{FLOOR} --lipschitz nan", 2, "--lipschitz"),
        (f"{FLOOR} --lipschitz 1 --latent -2", 2, "--latent"),
        (f"{FLOOR} --lipschitz 1 --code relu", 2, "sigmoid, tanh or the side"),
        (f"{FLOOR} --lipschitz 1 --delta 1", 2, "--delta"),
        (f"{FLOOR} --target 0", 2, "--target"),
        (f"{FLOOR} --lipschitz 1 --min-variance 0.1", 1, "no effect without --entropy kde"),
        (f"{FLOOR} --lipschitz 1 --overwrite", 2, "no effect without --plot"),
        ("entropy x.npy --k 5", 1, "no effect without --method knn"),
    ],
)
def test_bad_options_get_one_line(command, status, message, run):
    assert message in run(command, status)


def test_help_imports_no_jax():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "jaxbound", "floor", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "--lipschitz" in done.stdout
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {"jax", "numpy"}


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
def test_ctrl_c_is_clean():
    # The child says when it is inside the command, so that the signal cannot come too early.
    code = (
        "import sys; from jaxbound import cli; run = cli._run; "
        "cli._run = lambda options: print(flush=True) or run(options); sys.exit(cli.main(['demo']))"
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGINT)
        assert child.communicate() == ("", "jaxbound: interrupted.\n")
    assert child.returncode == 130


@pytest.mark.slow
def test_demo(run, capsys):
    report = run("demo --json")
    assert report["floor"]["floors"][0]["ruled_out"]
    alarm = report["overfitting"]
    (crossing,) = (row for row in alarm["history"] if row["epoch"] == alarm["epoch"])
    assert crossing["train_mse"] < crossing["floor"] < crossing["validation_mse"]
    density = report["density"]
    assert density["step"] < density["last_step"]
    assert density["cross_entropy"] == pytest.approx(density["entropy"], abs=0.15)
    _demo.show(report)
    assert f"{crossing['floor']:.4g}" in capsys.readouterr().out
