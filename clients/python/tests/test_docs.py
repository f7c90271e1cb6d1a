import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[3]


@pytest.mark.parametrize("page", ["docs/python.md", "clients/python/README.md"])
def test_the_manuals_examples_run(own_server, page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    assert blocks
    # The longer time-out is for a loaded machine.
    program = "\n".join(blocks).replace(
        '"redis://localhost:6379"', f'"{own_server.url}", timeout=30'
    )
    exec(compile(program, page, "exec"), {})
