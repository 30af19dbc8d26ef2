"""What the manual of version 0.1 told users to type. Later versions may add to it, and must keep it working.

The predictions are made. The training commands are taken as far as their batch scripts.
"""

import gzip
import runpy
import shlex
import shutil
import sys
from dataclasses import replace

import pytest
from support import CORPUS, DEVICE, EXAMPLE, ROOT

from barnacle.datasets import examples, public
from barnacle.datasets.simulation import CLOVERLEAF, as_pdb
from barnacle.io.alignments import read_alignment
from barnacle.io.dot_bracket import base_pair_partners

STORED = ROOT / "tests/stored/1"
SHELL = {  # each line, with files that it must write
    "predict data/examples/simulated_cloverleaf.fasta --out out": "out/simulated_cloverleaf.contacts.png",
    "predict family.sto other.a3m --out out": "out/family.contacts.tsv out/other.contacts.tsv",
    "predict family.sto --model runs/mine --query my_row --no-picture --backend torch": "out/family.contacts.tsv",
    "predict family.sto --model runs/mine --export casp simrna rosetta --top 5": "out/family.contacts.rr",
    "predict family.sto --export pymol chimerax --structure family.pdb --chain A": "out/family.contacts.pml",
    "embed family.sto --depth 5 --out family.h5": "family.h5",
    "evaluate families.tsv --split test --report report.html": "report.html",
    "evaluate families.tsv --model runs/mine --baseline dca coconet --scores other_method/": "",
    "surface family.sto --model runs/mine --out areas.tsv": "areas.tsv",
    "reactivity predict GGGAACGACUCGAGUAGAGUCGAAAA --out out/reactivity.csv": "out/reactivity.csv",
    "reactivity predict sequences.fasta --out reactivity.csv --plot profiles.png --shape shapes": (
        "reactivity.csv profiles.png shapes/NAME.2A3.shape"
    ),
    "reactivity predict test_sequences.csv --submission --parts 2 --part 1 --out parts/001.csv": "parts/001.csv",
    "reactivity evaluate held_out.csv --model runs/mine": "",
}
PYTHON = {
    "readme": """
import barnacle
assert len(barnacle.predict_contacts("data/examples/simulated_cloverleaf.fasta").table()) == 71 * 72 // 2
""",
    "predicting": """
import barnacle
model = barnacle.ContactModel.load()
contacts = barnacle.predict_contacts("family.sto", model, query="my_row")
assert (contacts.probabilities == contacts.probabilities.T).all()
assert contacts.table().columns == ["i", "j", "base_i", "base_j", "probability", "outside_helix"]
assert contacts.save("out").exists()
assert barnacle.ContactModel.load("runs/mine", device=DEVICE.type)
assert issubclass(barnacle.InputError, ValueError)
""",
    "reactivity": """
import barnacle
profiles = barnacle.predict_reactivity("GGGAACGACUCGAGUAGAGUCG")
assert {reagent: values.shape for reagent, values in profiles.items()} == {"2A3": (22,), "DMS": (22,)}
""",
    "kernels": """
import torch
from barnacle_kernels import Packing, column_attention, tied_row_attention
packing = Packing.of([(5, 40), (2, 9)]).to(DEVICE)
qkv = torch.randn(packing.capacity.tokens, 3, 12, 64, device=DEVICE, dtype=torch.bfloat16)
output, logits = tied_row_attention(qkv, packing, dropout=0.1, keep_logits=True)
assert [maps.shape for maps in packing.split_maps(logits)] == [(12, 40, 40), (12, 9, 9)]
assert column_attention(qkv, packing).shape == output.shape
""",
}
CONTACTS = "contacts --backbone runs/mine"
LAUNCHES = [
    "pretrain --out runs/backbone",
    "pretrain --preset debug --nodes 2 --site site.toml",
    "pretrain --corpus family.sto --exclude families.tsv --backbone.max-positions 400 --checkpoint-seconds 60",
    "pipeline --preset paper --site a100 --out runs/paper",
    f"{CONTACTS} --out runs/contacts",
    f"{CONTACTS} --preset paper --families families.tsv --corpus family.sto --exclude families.tsv",
    f"{CONTACTS} --model regression --fine-tune --regression.loss focal --regression.stop-on mcc",
    f"{CONTACTS} --boosting.booster dart --boosting.stop-on mcc --features.maps logits --features.subsampling uniform",
    f"{CONTACTS} --cutoff 8 --features.no-attention --refiner.lessons 0 --folds 4",
    f"{CONTACTS} --refiner.folds 0 --features.no-covariation --features.no-folding",
    "surface --backbone runs/mine --out runs/surface",
    "reactivity --train held_out.csv --out runs/reactivity",
    "reactivity --train held_out.csv --valid held_out.csv --data.quality filter --data.as-2a3 1M7 --data.max-similar 2",
    "reactivity --training.steps 9 --data.max-length 115 --encoder.pair-width 8 --encoder.reagents rows",
    "sweep search.toml",
    f"sweep {ROOT}/sweeps/figure2.toml --size small",
]
FILES = {
    "sequences.fasta": ">NAME\nGGGAAACUUCGGUUUCCC\n",
    "test_sequences.csv": "id_min,id_max,sequence_id,sequence,future\n0,3,a,GGAC,0\n4,6,b,AAA,1\n",
    "other_method/labelled5.tsv": "i\tj\tscore\n1\t20\t0.9\n",
    "site.toml": """
partition = "gpu"
account = "my-project"
gpus_per_node = 4
cpus_per_rank = 8
minutes = 1440
setup = ["module load apptainer"]
""",
    "search.toml": """
command = "pretrain"
parallel = 4
trials = 20
[options]
preset = "small"
[search]
training.learning-rate = { low = 1e-4, high = 1e-2, log = true }
backbone.heads = [2, 4, 8]
""",
}


@pytest.fixture(autouse=True)
def users_folder(tmp_path, families, monkeypatch):
    shutil.copytree(families.parent, tmp_path, dirs_exist_ok=True)
    shutil.copytree(STORED, tmp_path / "runs/mine")
    (tmp_path / "data").symlink_to(ROOT / "data")
    rows = [line for line in EXAMPLE.read_text().splitlines()[:12] if not line.startswith(">")]
    named = "".join(f"{f'row{n}' if n else 'my_row'} {row}\n" for n, row in enumerate(rows))
    texts = FILES | {
        "family.sto": f"# STOCKHOLM 1.0\n{named}//\n",
        "other.a3m": f">query\n{rows[0]}\n>relative\n{rows[1][:9]}acg{rows[1][9:]}\n",
        "family.pdb": as_pdb(replace(read_alignment(EXAMPLE), partners=base_pair_partners(CLOVERLEAF))),
        "held_out.csv": examples.example(examples.PROFILES).read_text(),
    }
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    fetched = {public.RFAM: CORPUS, public.PROFILES: tmp_path / "held_out.csv"}
    shutil.copytree(families.parent, (tmp_path / "fetched" / public.BENCHMARK_LIST).parent)
    for name, source in fetched.items():
        (tmp_path / "fetched" / name).parent.mkdir()
        (tmp_path / "fetched" / name).write_bytes(gzip.compress(source.read_bytes()))
    monkeypatch.setenv("BARNACLE_DATA", str(tmp_path / "fetched"))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("line", SHELL)
def test_commands(barnacle, line, tmp_path):
    assert barnacle(*shlex.split(line)).out
    assert [name for name in SHELL[line].split() if not (tmp_path / name).is_file()] == []


@pytest.mark.parametrize("page", PYTHON)
def test_python(page):
    exec(PYTHON[page], {"DEVICE": DEVICE})


@pytest.mark.filterwarnings("ignore:.*found in sys.modules")
@pytest.mark.parametrize("line", LAUNCHES)
def test_launches(line, monkeypatch, capsys):
    name, *arguments = shlex.split(line)
    monkeypatch.setattr(sys, "argv", [name, *arguments, "--dry-run"])
    runpy.run_module(f"launch.{name}", run_name="__main__")
    assert "#SBATCH" in capsys.readouterr().out
