import sys
from pathlib import Path

from barnacle.commands.inputs import PLAIN_INPUTS, InputOptions, Predictor
from barnacle.commands.options import ANY_HARDWARE, HardwareOptions
from barnacle.errors import InputError, report, require


def main(
    sequence_or_alignment: str,
    models: tuple[Path, ...],
    /,
    chain: str | None = None,
    json: Path | None = None,
    options: InputOptions = PLAIN_INPUTS,
    model: Path | None = None,
    hardware: HardwareOptions = ANY_HARDWARE,
) -> None:
    """Rank 3D models from any program by their agreement with the prediction, and list where they disagree.

    Args:
        sequence_or_alignment: The RNA, as predict reads it.
        models: PDB or mmCIF files. Each model of a file is ranked.
        chain: Their chain. By default the one that agrees best, of those that match the query.
        json: Also write the ranking and all the disagreements here.
        model: A run of launch.contacts, or its contacts.safetensors. By default the shipped model.
    """
    require(models, "give at least one PDB or mmCIF file after the sequence or alignment")

    from barnacle.contacts.comparison import compare_models
    from barnacle.contacts.requests import only_request
    from barnacle.display import print_table
    from barnacle.io.outputs import check_outputs, create_output
    from barnacle.training.run_folder import write_json

    given = [sequence_or_alignment, *models, options.query, options.secondary, options.probing, model]
    check_outputs([json], given)
    request = only_request(sequence_or_alignment, options.query, options.align)
    contacts = Predictor(model, options, hardware)(request)
    ranked, failed = [], False
    for path in models:
        for result in compare_models(contacts, path, chain):
            if isinstance(result, InputError):
                report(result)
                failed = True
            else:
                ranked.append(result)
    ranked.sort(key=lambda each: -each.agreement)

    if ranked:
        print(*(f"{heading}: {text}" for heading, text in contacts.facts().items()), "", sep="\n")
        header = ["model", "agreement", "helices", "rest", "nucleotides", "clashes", "chain"]
        print_table(header, [comparison[: len(header)] for comparison in ranked])
        for each in ranked:
            print(f"\n{each.model}", *(each.disagreements or ["no disagreements"]), sep="\n  ")
        if json:
            results = {"prediction": contacts.facts(), "models": [comparison._asdict() for comparison in ranked]}
            with create_output(json) as temporary_path:
                write_json(temporary_path, results)
    if failed:
        sys.exit(1)
