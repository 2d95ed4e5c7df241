"""Copies the project's own files into the wheel. All else is in pyproject.toml."""

import runpy
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

SHIPPED = runpy.run_path("cluster/shipped.py")


class BuildWithProject(build_py):
    def run(self) -> None:
        super().run()
        for name in () if self.editable_mode else SHIPPED["FILES"]:
            target = Path(self.build_lib, "cluster", SHIPPED["FOLDER_IN_WHEEL"], name)
            self.mkpath(str(target.parent))
            self.copy_file(name, str(target))

    def get_source_files(self) -> list[str]:
        return [*super().get_source_files(), *SHIPPED["FILES"]]


setup(cmdclass={"build_py": BuildWithProject})
