import subprocess
import sys

SCRIPT = """
import sys
import ge
assert "torch" not in sys.modules
sys.modules["torch"] = None
try:
    import ge.torch_backend
except ge.GEError as error:
    print(error)
"""


def test_torch_is_optional_and_its_absence_names_the_install_command():
    output = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True).stdout
    assert 'pip install ".[torch]"' in output
