"""RNA contacts from alignments, and chemical reactivity from sequences."""

import argparse
import io
import pkgutil
import sys
from collections.abc import Sequence

from barnacle import __version__
from barnacle.errors import exit_on_error

_COMMANDS = {
    "predict": "predict contacts, secondary structure and a 3D model, from sequences or alignments",
    "compare": "rank 3D models from any program by their agreement with the prediction",
    "evaluate": "score models, baselines or other methods' tables against structures",
    "reactivity": "predict or evaluate reactivity to 2A3 and DMS",
    "embed": "export an alignment's latent vectors and row attention maps",
    "surface": "predict accessible surface area with a model from launch.surface",
    "import-checkpoint": "convert a Lightning checkpoint of the BARNACLE paper's authors",
    "fetch": "download the public data that the models are trained on",
    "status": "show how a run or a sweep is doing",
    "doctor": "rehearse a long job, on this machine or on a cluster's nodes",
}
_REACTIVITY = {
    "predict": "predict the reactivities of sequences",
    "evaluate": "score a model on measured profiles",
    "scan": "rank a sequence's single mutations by how much they change its profile",
}
_TRAINING = (
    "To train, see python -m launch.NAME --help, for pretrain, contacts, pipeline, reactivity, surface or sweep."
)


def main(arguments: Sequence[str] | None = None) -> None:
    words = list(sys.argv[1:] if arguments is None else arguments)
    command = [_chosen("barnacle", _COMMANDS, words)]
    if command == ["reactivity"]:
        command.append(_chosen("barnacle reactivity", _REACTIVITY, words[1:]))

    import tyro

    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal cannot show must not stop the work
        sys.stdout.reconfigure(errors="backslashreplace")

    with exit_on_error():
        function = pkgutil.resolve_name(f"barnacle.commands.{'_'.join(command).replace('-', '_')}:main")
        program = " ".join(["barnacle", *command])
        tyro.cli(function, args=words[len(command) :], prog=program, config=[tyro.conf.FlagCreatePairsOff])


def _chosen(program: str, commands: dict[str, str], words: list[str]) -> str:
    """Not tyro's subcommands: they need every command's module imported, which would slow the start of each."""
    parser = argparse.ArgumentParser(prog=program, description=__doc__, epilog=_TRAINING)
    parser.add_argument("--version", action="version", version=f"barnacle {__version__}")
    choices = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in commands.items():
        choices.add_parser(name, help=summary)
    return parser.parse_args(words[:1] or ["--help"]).command
