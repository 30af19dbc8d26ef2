"""What a command line resolves to, and what it asks of a cluster."""

import pkgutil
import re
import shlex

import pytest
from support import CORPUS

from barnacle import InputError
from barnacle.datasets.public import FAMILY_LISTS, RFAM
from launch import contacts, pipeline, pretrain

COMMANDS = ["pretrain", "contacts", "pipeline", "reactivity", "surface"]
VARIANTS = [
    *([name] for name in COMMANDS),
    ["contacts", "--corpus", CORPUS],
    ["contacts", "--folds", 2],
    ["contacts", "--preset", "paper"],
    ["contacts", "--model", "regression"],
]


def requests(scripts):
    """Each stage's sbatch options."""
    stages = re.findall(r"^# ---- [^\n]*/(\w+)\.sh\n(.*?)(?=^# ---- )", scripts, re.DOTALL | re.MULTILINE)
    options = {name: re.findall(r"^#SBATCH --([\w-]+)=?(.*)", text, re.MULTILINE) for name, text in stages}
    assert all(len(each) == len(dict(each)) for each in options.values())
    return {name: dict(each) for name, each in options.items()}


@pytest.mark.parametrize("words", VARIANTS, ids=lambda words: " ".join(map(str, words[:2])))
def test_every_stage_names_a_function_and_only_a_folders_last_writes_its_result(tmp_path, words):
    command = pkgutil.resolve_name(f"launch.{words[0]}:COMMAND")
    stages = command.stages(command.parse([*map(str, words[1:]), "--dry-run"]).config, tmp_path)
    assert len({stage.name for stage in stages}) == len(stages)
    for index, stage in enumerate(stages):
        assert callable(pkgutil.resolve_name(stage.function))
        assert (stage.parts is None) == all(later.folder != stage.folder for later in stages[index + 1 :])


@pytest.mark.parametrize("name", ["reactivity", "surface"])  # test_run_folders.py runs the others so
def test_the_debug_preset_needs_no_data(launch, tmp_path, name):
    launch(name, "--preset", "debug", "--out", tmp_path)
    assert (tmp_path / f"{name}.safetensors").exists()


@pytest.mark.parametrize("name", COMMANDS)
def test_the_help_is_short_and_one_more_flag_shows_the_rest(launch, name):
    short, whole = (re.findall(r"(?m)^[│ ] (--[\w.-]+)", launch(name, flag).out) for flag in ("--help", "--help-all"))
    common = pkgutil.resolve_name(f"launch.{name}:COMMAND").common
    assert len(short) == 8 + len(common) <= 14
    assert {*short, "--loader-workers"} <= set(whole)


def test_only_a_rehearsal_does_without_data_and_exclude_adds_to_the_default_lists(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="barnacle fetch"):
        pretrain.COMMAND.parse([])
    for name in (RFAM, *FAMILY_LISTS):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.setenv("BARNACLE_DATA", str(tmp_path))
    own = tmp_path / "own.tsv"
    lists = (*(tmp_path / name for name in FAMILY_LISTS), own)
    config = pretrain.COMMAND.parse(["--preset", "debug", "--exclude", str(own)]).config
    assert (config.corpus, config.exclude) == ((tmp_path / RFAM,), lists)
    assert contacts.COMMAND.parse(["--backbone", "b", "--exclude", str(own)]).config.exclude == lists
    for option in ("--pretrain.exclude", "--contacts.families"):
        config = pipeline.COMMAND.parse([option, str(own)]).config
        assert config.pretrain.exclude == config.contacts.exclude == lists


def test_a_dry_run_shows_the_chain_and_writes_nothing(launch, tmp_path):
    (tmp_path / "image.sif").touch()
    placement = ["--site", "a100", "--nodes", 3, "--dry-run", "--image", tmp_path / "image.sif"]
    scripts = launch("pipeline", "--preset", "paper", *placement, "--out", tmp_path / "a $(run)").out
    for line in ("--nodes=3", "--gres=gpu:4", "--ntasks-per-node=4", "--array=0-0", " --nv ", "/a $(run)/slurm'"):
        assert line in scripts
    chain = [line.split()[1] for line in scripts.splitlines() if line.startswith("submit ")]
    assert chain == ["pretrain", "regression", "extract", "boost", "evaluate"]
    assert [path.name for path in tmp_path.iterdir()] == ["image.sif"]


@pytest.mark.parametrize(
    "node",
    [
        'gpus_per_node = 4\ngpu_type = "a100"\nmemory = "400G"\n[sbatch]',
        '[sbatch]\ngres = "gpu:a100:4"\nmem = "409600"',
        'gpus_per_node = 0\nmemory = "400g"\n[sbatch]\ngres = "gpu:a100:4"',
        'gpus_per_node = 4\nmemory = "400GB"\n[sbatch]\ngpus_per_node = "a100:4"',
    ],
)
def test_each_stage_asks_for_what_it_needs(launch, tmp_path, node):
    site = f'partition = "gpu"\ncpu_partition = "cpu"\nminutes = 1440\n{node}\nexclusive = true\n'
    (tmp_path / "site.toml").write_text(site + '[stages.fold]\nmemory = "99G"\nminutes = 7\n')

    def asked(*arguments):
        scripts = launch(*arguments, "--site", tmp_path / "site.toml", "--nodes", 2, "--dry-run").out
        names = ("partition", "nodes", "gres", "mem", "time", "exclusive", "gpus-per-node")
        return {stage: [each[name] for name in names if name in each] for stage, each in requests(scripts).items()}

    assert asked("pretrain", "--preset", "paper") == {"pretrain": ["gpu", "2", "gpu:a100:4", "400G", "1440", ""]}
    assert asked("pretrain", "--preset", "debug")["pretrain"][4] == "62"
    stages = asked("contacts", "--folds", 2)
    assert stages["extract"] == ["gpu", "1", "gpu:a100:1", "32G", "120"]
    assert stages["fold"] == ["gpu", "1", "gpu:a100:1", "99G", "7"]
    assert stages["summarise"] == ["cpu", "1", "4G", "20"]


def test_an_image_job_binds_the_files_that_a_list_names(launch, families, tmp_path):
    for folder in ("lists", "links", "beside"):
        (tmp_path / folder).mkdir()
    (tmp_path / "image.sif").touch()
    for path in families.parent.glob("*.fasta"):
        (tmp_path / "links" / path.name).symlink_to(path)
    for path in families.parent.glob("*.pdb"):
        (tmp_path / "beside" / path.name).write_bytes(path.read_bytes())
    listed = re.sub(r"(\w+\.fasta)\t", rf"{tmp_path}/links/\1\t../beside/", families.read_text())
    (tmp_path / "lists/own.tsv").write_text(listed)
    options = ["--families", tmp_path / "lists/own.tsv", "--image", tmp_path / "image.sif", "--dry-run"]
    words = shlex.split(re.search(r"^srun .*", launch("contacts", *options).out, re.MULTILINE)[0])
    assert {*(str(tmp_path / name) for name in ("lists", "links", "beside")), str(families.parent)} <= set(words)
