"""What gets installed."""

import configparser
import os
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_every_package_is_listed_for_installation():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    folders = {
        ".".join(Path(folder).relative_to(ROOT).parts)
        for folder, _, files in os.walk(ROOT / "dy2st", followlinks=True)
        if any(name.endswith(".py") for name in files)
    }
    assert set(setup["options"]["packages"].split()) == folders
