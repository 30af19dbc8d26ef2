from itertools import islice

from barnacle import ContactModel
from barnacle.bench.held_out import figures, held_out_cases


def test_the_benchmark_scores_the_chains_that_the_shipped_network_never_saw(data, monkeypatch):
    monkeypatch.setenv("BARNACLE_DATA", str(data))
    cases = list(islice(held_out_cases(ContactModel.load(), every=17), 5))
    found = {row["figure"]: row["value"] for row in figures(cases)}
    assert 0.5 < found["as given: AP"] < 0.95
    assert 0.15 < next(value for name, value in found.items() if name.startswith("TM-score")) < 0.6
