import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ge
from ge.cli.main import ais_bench, main
from ge.es_api import GraphBuilder
from tests.model.checks import whole
from tests.model.saved import WEIGHT, save_linear


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    save_linear(folder / "open.om", WEIGHT)
    save_linear(folder / "four.om", WEIGHT, input_shape="x:4,20")
    save_linear(folder / "gears.om", WEIGHT, input_shape="x:-1,20", dynamic_batch_size="2,8")
    save_linear(folder / "dims.om", WEIGHT, input_shape="x:-1,20", dynamic_dims="3;5", input_format="ND")
    save_linear(folder / "range.om", WEIGHT, input_shape="x:3~6,20")
    builder = GraphBuilder()
    a, b = (builder.create_input(name=name, shape=["n", 1, "h", "w"]) for name in "ab")
    ge.compile(builder.build(a - b)).save(folder / "two.om")
    shapes = "a:1,1,-1,-1;b:1,1,-1,-1"
    ge.compile(builder.build(a - b), input_shape=shapes, dynamic_image_size="2,3;4,5").save(folder / "image.om")
    ge.compile(builder.build(a - b), input_shape="a:1,1,6~9,2;b:1,1,2~9,2").save(folder / "ranges.om")
    aipp = {"aipp_mode": "static", "input_format": "YUV400_U8"}
    ge.compile(builder.build(a - b), input_shape="a:1,1,4~8,10~20", insert_op_conf=aipp).save(folder / "aipp.om")
    return folder


@pytest.fixture
def run(models, tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder, and gives what it printed."""
    monkeypatch.chdir(tmp_path)
    for path in models.iterdir():
        (tmp_path / path.name).symlink_to(path)

    def run(line, status=0):
        name, *rest = line.split() or [""]
        assert (ais_bench(rest) if name == "ais_bench" else main(["run", *line.split()])) == status
        shown = capsys.readouterr()
        return shown.err if status else shown.out

    return run


@pytest.mark.parametrize("source", ["a.npy", "a.npz", "a.bin"])
@pytest.mark.parametrize(
    ("form", "read"), [("NPY", np.load), ("BIN", lambda path: np.fromfile(path, "f4")), ("TXT", np.loadtxt)]
)
def test_each_kind_of_file_goes_in_and_out(run, tmp_path, source, form, read):
    x = whole(3, 20)
    np.save("a.npy", x)
    np.savez("a.npz", x=x)
    x.tofile("a.bin")
    shown = run(f"--model open.om --input {source} --output o --output_dirname d --outfmt {form} --loop 3 --device 0")
    np.testing.assert_allclose(read(f"o/d/a_0.{form.lower()}").reshape(3, 20), x @ WEIGHT, rtol=1e-7)
    assert "Measured on the host CPU" in shown
    summary = json.loads((tmp_path / "o/d_summary.json").read_text())
    assert summary["runs"] == 3
    assert summary["throughput"] == pytest.approx(3 * 1000 / summary["host_cpu_time_ms"]["mean"])


def test_inputs_go_in_order(run):
    a, b = whole(2, 1, 3, 4), whole(2, 1, 3, 4, seed=1)
    a.tofile("a.bin")
    np.save("b.npy", b)
    for line in ("two.om a.bin b.npy", "--model two.om --input a.bin,b.npy"):
        run(f"{line} --dymShape a:2,1,3,4 --outputSize 96 -o o --output_dirname d --outfmt NPY")
        np.testing.assert_array_equal(np.load("o/d/a_0.npy"), a - b)


@pytest.mark.parametrize("model", ["four.om", "open.om", "gears.om --dymBatch 2"])
def test_a_folders_samples_are_batched_and_come_out_apart(run, tmp_path, model):
    (tmp_path / "in").mkdir()
    x = whole(5, 20)
    for number, row in enumerate(x):
        row.tofile(f"in/{number}.bin") if number % 2 else np.save(f"in/{number}.npy", row)
    run(f"{model} --input in --output o --outfmt NPY")
    np.testing.assert_array_equal(np.concatenate([np.load(p) for p in sorted(tmp_path.glob("o/*/*"))]), x @ WEIGHT)


@pytest.mark.parametrize(
    ("line", "shape"),
    [
        ("open.om", "1, 20"),
        ("open.om --dymShape x:7,20 --pure_data_type random", "7, 20"),
        ("range.om", "3, 20"),
        ("ranges.om", "1, 1, 6, 2"),
        ("aipp.om", "1, 1, 4, 10"),
        ("gears.om", "8, 20"),
        ("gears.om --dymBatch 2 --batchsize 2 --warmup_count 0", "2, 20"),
        ("dims.om --dymDims x:5,20", "5, 20"),
        ("image.om --dymHW 4,5", "1, 1, 4, 5"),
    ],
)
def test_inputs_are_generated_when_none_are_given(run, line, shape):
    assert re.search(rf"(y|output_0) +float32 +\[{shape}\]", run(line))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "no model"),
        ("absent.om", "cannot read absent.om"),
        ("open.om absent.npy", "cannot read absent.npy"),
        ("open.om doubles.npy", "has dtype float64"),
        ("open.om objects.npy", "not a NumPy file of numbers"),
        ("open.om cut.npy", "cut.npy is damaged"),
        ("open.om other.npz", "no array 'x'"),
        ("four.om row.bin", "80 bytes, but input x needs 320"),
        ("four.om doubles.npy", r"is \[4, 20\], but doubles gives \[2, 20\]"),
        ("two.om row.bin", "takes 2 inputs, not 1"),
        ("two.om row.bin row.bin", "--dymShape"),
        ("gears.om --dymBatch 3", "Its gears are 2; 8"),
        ("dims.om --dymDims x:4,20", "no gear x:4,20"),
        ("four.om --dymHW 2,2", "image gears"),
        ("open.om --dymShape z:1,20", "no input 'z'"),
        ("open.om --dymShape_range x:1~-1,20", "too many shapes"),
        ("open.om --output row.bin", "cannot write"),
    ],
)
def test_bad_input_is_a_short_message(run, tmp_path, line, message):
    np.save("doubles.npy", np.zeros((2, 20)))
    np.save("objects.npy", np.array([None]))
    np.savez("other.npz", z=whole(2, 20))
    whole(20).tofile("row.bin")
    (tmp_path / "cut.npy").write_bytes((tmp_path / "doubles.npy").read_bytes()[:-9])
    assert re.match(f"ge: error: (.|\n)*{message}", run(line, status=1))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x - x.mean(0), "node Sub_0 works across"),
        (lambda x: x.mean(), "output .* is of the batch as a whole"),
    ],
)
def test_padding_changes_no_result(tmp_path, capsys, function, cause):
    ge.jit(function).compile(np.ones((2, 1), np.float32)).save(tmp_path / "m.om")
    for count, status in (1, 1), (2, 0):
        np.save(tmp_path / f"{count}.npy", np.float32([count]))
        assert main(["run", str(tmp_path / "m.om"), str(tmp_path)]) == status
    assert re.search(f"cannot be padded, since {cause}", capsys.readouterr().err)


def test_the_module_prints_and_writes_what_scripts_look_for(run):
    x, names = whole(5, 20), ["s1.jpg.bin", "s2.jpg.BIN", "s9.bin", "s10.bin", "s11.bin"]
    Path("in").mkdir()
    for name, row in zip(names, x, strict=True):
        row.tofile(f"in/{name}")
    flags = "--model four.om --input in --output o --output_dir d --outfmt TXT --loop 2 --display_all_summary True"
    shown = subprocess.check_output([sys.executable, "-m", "ais_bench", *flags.split()], text=True)
    summary = json.loads(Path("o/d_summary.json").read_text())
    written = [f"o/d/s{k}_0.txt" for k in (1, 2, 9, 10, 11)]
    assert summary["filesinfo"] == {str(k): {"infiles": [f"in/{names[k]}"], "outfiles": [written[k]]} for k in range(5)}
    assert sorted(map(str, Path("o/d").iterdir())) == sorted(written)
    for path, row in zip(written, x @ WEIGHT, strict=True):
        assert Path(path).read_text() == "".join(f"{value:f} " for value in row) + "\n"
    times, compute = summary["npu_compute_time_list"], summary["NPU_compute_time"]
    assert (len(times), compute["count"], summary["H2D_latency"]["count"], summary["args"]["loop"]) == (4, 4, 2, 2)
    assert compute["percentile(99%)"] == pytest.approx(np.percentile(times, 99))
    assert summary["throughput"] == pytest.approx(4000 / np.mean(times))
    figures = ", ".join(f"{key} = {compute[key]}" for key in ("min", "max", "mean", "median", "percentile(99%)"))
    assert f"[INFO] NPU_compute_time (ms): {figures}\n[INFO] H2D_latency (ms): min" in shown
    formula = f"1000*batchsize.mean(4)/NPU_compute_time.mean({compute['mean']})"
    assert shown.endswith(f"[INFO] throughput {formula}: {summary['throughput']}\n")


def test_listed_files_are_cut_into_a_group_for_each_input(run):
    x = whole(6, 1, 1, 3, 4)
    paths = ["a.1.bin", "a.2.bin", "c.bin", "d.bin", "e.bin", "f.bin"]
    for path, array in zip(paths, x, strict=True):
        array.tofile(path)
    run(f"ais_bench -m two.om -i {','.join(paths)} --dymShape a:2,1,3,4 -o o --output_dirname d --outfmt NPY")
    np.testing.assert_array_equal([np.load(f"o/d/{name}_0.npy") for name in ("a.1", "a.2", "c")], x[:3] - x[3:])


def test_outputs_are_cut_along_their_batch_axis(run):
    x = whole(3, 2)
    ge.jit(lambda x: x.T).compile(x).save("t.om")
    x[0].tofile("a.bin"), x[1].tofile("b.bin")
    run("ais_bench -m t.om -i a.bin,b.bin --output_batchsize_axis 1 -o o --output_dirname d --outfmt NPY")
    np.testing.assert_array_equal(np.hstack([np.load(f"o/d/{name}_0.npy") for name in "ab"]), x[:2].T)


def test_a_range_runs_each_shape(run):
    run("ais_bench -m open.om --dymShape_range x:2~4,20 -o o --output_dirname d --outfmt NPY")
    assert [np.load(f"o/d/pure_infer_data_{k}x20_0.npy").shape for k in (2, 3, 4)] == [(2, 20), (3, 20), (4, 20)]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-m four.om --device 0,1", "no device 1.*GE_DEVICE_COUNT=2"),
        ("-m open.om -i a.npy --auto_set_dymshape_mode 1 --outputSize 319", "320 bytes, but room for only 319"),
        ("-m dims.om -i a.npy --auto_set_dymdims_mode yes", "no gear x:4,20"),
    ],
)
def test_only_ais_bench_checks_what_a_card_needs(run, monkeypatch, line, message):
    monkeypatch.delenv("GE_DEVICE_COUNT", raising=False)
    np.save("a.npy", whole(4, 20))
    assert re.match(f"ais_bench: error: .*{message}", run(f"ais_bench {line}", status=1))
    run(line)
