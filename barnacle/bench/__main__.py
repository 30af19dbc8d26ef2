"""Time training and prediction beside their peers, measure memory at ten times the data, or score held-out data."""

import argparse
import pkgutil
from pathlib import Path
from tempfile import TemporaryDirectory

from barnacle.display import print_table
from barnacle.errors import exit_on_error
from barnacle.io.outputs import check_outputs, create_output
from barnacle.training.run_folder import write_json


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m barnacle.bench", description=__doc__)
    parser.add_argument("benchmark", choices=["training", "reactivity", "prediction", "memory", "held_out", "scan"])
    parser.add_argument("--quick", action="store_true", help="smaller inputs, and no torch.compile")
    parser.add_argument("--json", type=Path, metavar="FILE")
    options = parser.parse_args()
    with exit_on_error(), TemporaryDirectory() as scratch:
        check_outputs([options.json])
        rows = list(pkgutil.resolve_name(f"barnacle.bench.{options.benchmark}:measure")(Path(scratch), options.quick))
        columns = list(dict.fromkeys(name for row in rows for name in row))
        print_table(columns, [[row.get(name, "") for name in columns] for row in rows])
        if options.json:
            with create_output(options.json) as temporary_path:
                write_json(temporary_path, rows)


if __name__ == "__main__":
    main()
