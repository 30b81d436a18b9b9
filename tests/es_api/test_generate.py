import inspect

from ge.es_api import es_all, generate
from ge.graph.dtypes import DataType
from ge.ops.core.registry import public_ops


def test_generated_files_are_fresh():
    assert generate.main(["--check"]) == 0, "run python -m ge.es_api.generate"


def test_check_notices_a_stale_file_and_leaves_it(tmp_path, capsys):
    assert generate.main([], tmp_path) == generate.main(["--check"], tmp_path) == 0
    page = tmp_path / "docs/ops.md"
    page.write_text("old")
    assert generate.main(["--check"], tmp_path) == 1
    assert page.read_text() == "old" and "ops.md is stale" in capsys.readouterr().err


def test_functions_have_their_ops_signatures_and_docstrings():
    def described(parameter):
        default = parameter.default
        return parameter.name, parameter.kind, repr(default.dtype if isinstance(default, DataType) else default)

    for name in es_all.__all__:
        function, op = getattr(es_all, name), public_ops()[name]
        parameters = inspect.signature(function).parameters.values()
        assert list(map(described, parameters)) == list(map(described, op.signature.parameters.values()))
        assert function.__doc__ and inspect.getdoc(function) == inspect.getdoc(op.function)
