import gzip
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from typing import ClassVar

import numpy as np
import pytest
from support import CORPUS

from barnacle.contacts.labels import read_labelled
from barnacle.datasets import fetching, pdb_chains, public
from barnacle.datasets.downloads import read_catalogue
from barnacle.datasets.simulation import profile_table
from barnacle.io.families import read_families
from barnacle.io.profiles import read_profiles
from barnacle.io.structures import read_chain
from barnacle.rna.alphabet import decode

UPSTREAM = {"RNA_DATASET": ["RF00005_1", "RF00163", "RF00169", "RF00606_1"], "RNA_TESTSET": ["RF00001", "RF01857"]}
TRUNCATED_RESPONSE = b"HTTP/1.0 200 OK\r\nContent-Length: 200000\r\n\r\n" + bytes(100000)


class MirrorHandler(SimpleHTTPRequestHandler):
    queued_responses: ClassVar[list[bytes]] = []  # raw HTTP, sent in order before any file is served

    def do_GET(self):
        if self.queued_responses:
            self.wfile.write(self.queued_responses.pop(0))
        else:
            super().do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def mirror(families, tmp_path):
    root = tmp_path / "mirror"
    for source, names in UPSTREAM.items():
        for folder in ("MSA", "PDBFiles"):
            (root / source / folder).mkdir(parents=True)
        for n, name in enumerate(names, start=1):
            (root / source / f"MSA/{name}.faclean").write_bytes((families.parent / f"labelled{n}.fasta").read_bytes())
            (root / source / f"PDBFiles/{n}abc.pdb").write_bytes((families.parent / f"labelled{n}.pdb").read_bytes())
        lists = {
            "MSAFiles": names,
            "PDBFiles": [f"{n + 1}abc" for n in range(len(names))],
            "PDBChains": "A" * len(names),
        }
        for name, words in lists.items():
            (root / source / f"CCNListOf{name}.txt").write_text("".join(f" {word} \n" for word in words))
    (root / "RNA_TESTSET/MSA/RF00001.faclean").unlink()
    (root / "Rfam.seed.gz").write_bytes(gzip.compress(CORPUS.read_bytes()))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(MirrorHandler, directory=root)) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        yield root, ["fetch", "--out", tmp_path / "data", "--rfam-url", f"{url}/Rfam.seed.gz", "--coconet-url", url]
        server.shutdown()
    MirrorHandler.queued_responses.clear()


def test_the_layout_is_ready_for_training(barnacle, mirror, tmp_path):
    root, command = mirror
    assert "left out RF00001" in barnacle(*command).out
    assert (tmp_path / "data/rfam/Rfam.seed.gz").read_bytes() == (root / "Rfam.seed.gz").read_bytes()
    fetched = read_families([tmp_path / "data/coconet/families.tsv"])
    assert [(family.split, family.group) for family in fetched] == [
        ("train", "RF00005"),
        ("overlap", "RF00169"),
        ("train", "RF02695"),
        ("test", "RF01857"),
    ]
    assert all(read_labelled(family, 10)[1].contacts.any() for family in fetched)
    (root / "Rfam.seed.gz").unlink()
    barnacle(*command)


@pytest.mark.parametrize(
    ("name", "kept"),
    [("Rfam.seed.gz", "rfam/Rfam.seed.gz"), ("RNA_TESTSET/MSA/RF01857.faclean", "coconet/families.tsv")],
)
def test_a_cut_download_is_not_kept(barnacle, mirror, tmp_path, name, kept):
    root, command = mirror
    whole = (root / name).read_bytes()
    (root / name).write_bytes(whole[:-9])
    barnacle(*command, fails=True)
    assert not (tmp_path / "data" / kept).exists()
    (root / name).write_bytes(whole)
    barnacle(*command)
    assert (tmp_path / "data" / kept).exists()


def test_without_a_folder_the_data_goes_where_the_commands_look(barnacle, mirror, tmp_path, monkeypatch):
    monkeypatch.delenv("BARNACLE_DATA", raising=False)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "home"))
    barnacle("fetch", *mirror[1][3:], "--only", "rfam")
    assert public.found(public.RFAM, public.BENCHMARK_LIST) == (tmp_path / "home/barnacle-rna" / public.RFAM,)


def listed(name, sequence, family=""):
    facts = {"length": str(len(sequence)), "crc32": pdb_chains.sequence_checksum(sequence)}
    return facts | {"list": "extra", "name": name, "family": family, "in_seed": "yes" if family else "", "group": ""}


def test_chains_are_found_by_their_sequence_and_placed_in_their_seed(barnacle, mirror, data, tmp_path, monkeypatch):
    root, command = mirror
    for entry in ("1ehz", "3tup"):  # the second has a protein beside its RNA
        (root / f"{entry}.cif.gz").write_bytes(gzip.compress((data / f"formats/{entry}.cif").read_bytes()))
    (root / "1gid.cif.gz").write_bytes((data / "formats/1gid.cif.gz").read_bytes())
    benchmark = next(each for each in read_families([data / "coconet/families.tsv"]) if each.name == "RF00005_1")
    known, truth = read_labelled(benchmark, 10)
    rows = "".join(f"row{n} {decode(row)}\n" for n, row in enumerate(known.tokens[1:60]))
    (root / "Rfam.seed.gz").write_bytes(gzip.compress(f"# STOCKHOLM 1.0\n#=GF AC RF00005\n{rows}//\n".encode()))
    bound = "".join(residue.base for residue in read_chain(root / "3tup.cif.gz", "T"))
    catalogue = [
        listed("1ehz_A", known.query, "RF00005"),
        listed("3tup_a", bound),  # A is the protein
        listed("1gid_b", "A" * 157),
        listed("1gid_A", "A" * 30),
        listed("9zzz_A", "A" * 30),
    ]
    monkeypatch.setattr(pdb_chains, "read_catalogue", lambda _: catalogue)
    told = barnacle(*command, "--pdb-url", command[-1], "--only", "pdb").out
    assert all(note in told for note in ("1gid_b: its sequence is not quite", "left out 1gid_A", "left out 9zzz_A"))
    fetched = read_families([tmp_path / "data" / public.EXTRA_LIST])
    assert [(each.name, each.group) for each in fetched] == [
        ("1ehz_A", "RF00005"),
        *[(n, n) for n in ("3tup_a", "1gid_b")],
    ]
    alignment, labels = read_labelled(fetched[0], 10)
    assert (labels.contacts == truth.contacts).all()
    assert (alignment.tokens == known.tokens[:60]).mean() > 0.95
    assert read_labelled(fetched[1], 10)[0].tokens.shape == (1, len(bound))


def test_the_catalogue_lists_the_training_chains(data):
    catalogue = {chain["name"]: chain for chain in read_catalogue("pdb_chains.tsv")}
    families = read_families([data / name for name in public.FAMILY_LISTS[1:]])
    assert list(catalogue) == [family.name for family in families]
    for family in families[::40]:
        sequence = "".join(residue.base for residue in read_chain(family.structure, family.chain))
        chain = catalogue[family.name]
        assert (chain["crc32"], chain["family"]) == (pdb_chains.sequence_checksum(sequence), family.accession)


def test_reactivities_are_checked_and_one_bad_source_holds_back_no_other(barnacle, mirror, data, tmp_path):
    root, command = mirror
    for stem in fetching._RIBONANZA.values():
        (root / stem).parent.mkdir(parents=True)
        for reagent in ("2A3", "DMS"):
            (root / f"{stem}_{reagent}.csv").write_text("<html>Sign in</html>\n")
    published = gzip.decompress((data / "eternabench/ETERNA_R93_0000.rdat.gz").read_bytes())
    served = root / fetching._ETERNABENCH / "ETERNA_R93_0000.rdat"
    served.parent.mkdir(parents=True)
    served.write_bytes(published.replace(b"0.1", b"0.2", 1))
    command += ["--ribonanza-url", command[-1], "--eternabench-url", command[-1], "--only", "ribonanza", "eternabench"]
    errors = barnacle(*command, fails=True).err.splitlines()
    assert "Twist_2A3.csv" in errors[0]
    assert "SHA-256" in errors[1]
    assert not list((tmp_path / "data").rglob("*.gz"))
    served.write_bytes(published)
    for table in root.rglob("*.csv"):
        table.write_text(profile_table(2, 20, np.random.default_rng(0)))
    barnacle(*command)
    assert gzip.decompress((tmp_path / "data/eternabench/ETERNA_R93_0000.rdat.gz").read_bytes()) == published
    assert len(list(read_profiles(tmp_path / "data/ribonanza/PK90_DMS.csv.gz"))) == 4


@pytest.mark.parametrize("listed_id", ["1ehz", "pdb_00001ehz", "PDB_00001EHZ"])
@pytest.mark.parametrize("served_id", ["1ehz", "pdb_00001ehz"])
def test_classic_and_extended_pdb_ids_name_the_same_entry(
    barnacle, mirror, data, tmp_path, monkeypatch, listed_id, served_id
):
    root, command = mirror
    for pdb_id in (served_id, "pdb_10021abc"):  # the second has no classic form
        (root / f"{pdb_id}.cif.gz").write_bytes(gzip.compress((data / "formats/1ehz.cif").read_bytes()))
    sequence = "".join(residue.base for residue in read_chain(data / "formats/1ehz.cif", "A"))
    # The second chain's checksum differs, so it is matched by chain name. pdb_10001ehz is not 1ehz.
    catalogue = [listed(f"{listed_id}_A", sequence), listed("pdb_10021abc_A", "A" * len(sequence))]
    monkeypatch.setattr(pdb_chains, "read_catalogue", lambda _: [*catalogue, listed("pdb_10001ehz_A", sequence)])
    assert "left out pdb_10001ehz_A" in barnacle(*command, "--pdb-url", command[-1], "--only", "pdb").out
    fetched = read_families([tmp_path / "data" / public.EXTRA_LIST])
    assert [family.name for family in fetched] == [f"{listed_id}_A", "pdb_10021abc_A"]
    assert [read_labelled(family, 10)[0].query for family in fetched] == [sequence] * 2


@pytest.fixture
def sleep_durations(monkeypatch):
    """The seconds that urllib3 would have slept between attempts."""
    durations = []
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(sleep=durations.append, time=lambda: 0))
    return durations


@pytest.mark.parametrize(
    ("responses", "expected_sleeps"),
    [
        ([b"HTTP/1.0 429 Too Many Requests\r\nRetry-After: 7\r\n\r\n"], [7]),
        ([b"HTTP/1.0 503 Service Unavailable\r\nRetry-After: Thu, 01 Jan 1970 00:01:30 GMT\r\n\r\n"], [90]),
        ([b"HTTP/1.0 %d Error\r\n\r\n" % status for status in (408, 429, 500, 502, 504)], [2, 4, 8, 16]),
        ([b""], []),
        ([TRUNCATED_RESPONSE] * 2, []),
    ],
    ids=["retry_after_seconds", "retry_after_date", "exponential_backoff", "no_response", "truncated_body"],
)
def test_transient_failures_are_retried(barnacle, mirror, tmp_path, sleep_durations, responses, expected_sleeps):
    root, command = mirror
    MirrorHandler.queued_responses[:] = responses
    barnacle(*command, "--only", "rfam")
    assert (tmp_path / "data" / public.RFAM).read_bytes() == (root / "Rfam.seed.gz").read_bytes()
    assert sleep_durations == expected_sleeps


@pytest.mark.usefixtures("sleep_durations")
@pytest.mark.parametrize(
    ("response", "expected_request_count", "expected_cause"),
    [
        (b"HTTP/1.0 503 Service Unavailable\r\n\r\n", 6, "503"),
        (TRUNCATED_RESPONSE, 6, "IncompleteRead"),
        (b"HTTP/1.0 403 Forbidden\r\n\r\n", 1, "403"),
        (b"HTTP/1.0 404 Not Found\r\n\r\n", 1, "not found"),
    ],
    ids=["503", "truncated_body", "403", "404"],
)
def test_persistent_failures_end_in_one_line(
    barnacle, mirror, tmp_path, response, expected_request_count, expected_cause
):
    MirrorHandler.queued_responses[:] = [response] * 10
    (error_line,) = barnacle(*mirror[1], "--only", "rfam", fails=True).err.splitlines()
    assert expected_cause in error_line.partition("Rfam.seed.gz: ")[2]
    assert 10 - len(MirrorHandler.queued_responses) == expected_request_count
    assert not (tmp_path / "data" / public.RFAM).exists()
