from pathlib import Path

from setuptools import find_packages, setup

ROOT = Path(__file__).parent


def requirements(name: str) -> list[str]:
    lines = (ROOT / "requirements" / f"{name}.txt").read_text(encoding="utf-8").splitlines()
    return [line for line in lines if line and not line.startswith("#")]


setup(
    name="esc-cli",
    version="2.0.0",
    description="Environmental sound classification from the command line",
    long_description=(ROOT / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires=">=3.14",
    packages=[*find_packages(include=["esc_cli*"]), "esc_cli.shipped_recipes"],
    package_dir={"esc_cli.shipped_recipes": "recipes"},
    package_data={
        "esc_cli": ["py.typed", "bundled/*"],
        "esc_cli.clap": ["*.txt"],
        "esc_cli.evaluation": ["*.html"],
        "esc_cli.survey": ["*.html"],
        "esc_cli.review": ["page/*"],
        "esc_cli.shipped_recipes": ["*.yaml", "tables/*.yaml"],
    },
    install_requires=requirements("predict") + requirements("train"),
    extras_require={
        "backbones": ["timm>=1.1"],
        "dev": [
            "hypothesis",
            "import-linter>=2.18",
            "mypy",
            "pandas-stubs",
            "pytest",
            "pytest-xdist",
            "ruff",
            "selenium",
            "types-psutil",
            "types-PyYAML",
            "types-waitress",
        ],
    },
    entry_points={"console_scripts": ["esc = esc_cli.commands:main"]},
)
