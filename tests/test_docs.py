import re
import subprocess
import sys

import pytest
from support import ROOT

EXAMPLES = {
    page.name: "\n".join(blocks)
    for page in sorted((ROOT / "docs").rglob("*.md"))
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.M | re.S))
}


@pytest.mark.parametrize("page", EXAMPLES)
def test_the_examples_run(page, tmp_path):
    (tmp_path / "example.py").write_text(EXAMPLES[page], "utf-8")
    subprocess.run([sys.executable, "example.py"], cwd=tmp_path, check=True)


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(r"^python3 .*pytest.*$", (ROOT / "README.md").read_text("utf-8"), re.M)
    assert command in (ROOT / ".ci" / "run").read_text()
