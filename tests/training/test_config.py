"""Recipes, config files and arguments, as `--dry-run` shows them."""

import re
import shlex

import pytest
import yaml

from tests.training import reference
from tests.training.helpers import ROOT, cli

# In the manner of FFCV's own files: two dead keys, a float that YAML takes for text, and switches spelled both ways.
FFCV_STYLE = """\
data:
  gpu: 0
  in_memory: 1
  num_workers: 12
dist:
  world_size: 8
lr:
  lr: 1.7
training:
  bn_wd: 0
  distributed: 1
  weight_decay: 5e-5
validation:
  lr_tta: true
"""


def resolved(*arguments: object) -> dict:
    result = cli("train", "--dry-run", *arguments)
    assert result.status == 0, result.err
    return yaml.safe_load(result.out)


def refusal(*arguments: object) -> str:
    result = cli("train", "--dry-run", *arguments)
    assert result.status == 1 and result.err.startswith("error: "), result
    return result.err


def table(*arguments: object) -> list[tuple[int, float, float]]:
    rows = re.findall(r"^# +\d+ +(\d+) +(\S+) +(\S+)$", cli("train", "--dry-run", *arguments).out, re.MULTILINE)
    return [(int(side), float(start), float(end)) for side, start, end in rows]


@pytest.mark.parametrize("depth, lr, batch, per_rank, decay", [(50, 1.7, 4096, 512, 1e-4), (18, 0.5, 1024, 1024, 5e-5)])
@pytest.mark.parametrize(
    "epochs, start, end", [(16, 11, 13), (24, 17, 20), (32, 23, 27), (40, 29, 34), (56, 41, 48), (88, 65, 76)]
)
def test_recipes_hold_the_published_settings(depth, lr, batch, per_rank, decay, epochs, start, end):
    config = resolved("--config-file", f"rn{depth}_{epochs}_epochs")
    assert config["model"]["arch"] == f"resnet{depth}"
    assert config["resolution"] == {"min_res": 160, "max_res": 192, "start_ramp": start, "end_ramp": end}
    assert config["lr"].items() >= {"lr": lr, "lr_schedule_type": "cyclic", "lr_peak_epoch": 2}.items()
    training = {"epochs": epochs, "batch_size": per_rank, "global_batch_size": batch, "weight_decay": decay}
    training |= {"optimizer": "sgd", "momentum": 0.9, "label_smoothing": 0.1, "use_blurpool": True}
    assert config["training"].items() >= training.items()
    assert (config["validation"]["resolution"], config["dist"]["world_size"]) == (256, "auto")


def test_dry_run_shows_each_epoch():
    sides, starts, ends = zip(*table("--config-file", "rn50_16_epochs"), strict=True)
    assert sides == (160,) * 12 + (192,) * 4
    assert starts[:4] == pytest.approx([1.7e-4, 0.850085, 1.7, 1.7 * 13 / 14], rel=1e-5)
    assert ends == (*starts[1:], 0)


@pytest.mark.parametrize("name", ["rn18_24_epochs.yaml", "configs/rn18_24_epochs.yaml", "configs/rn18_24_epochs"])
def test_recipes_are_found_from_any_folder(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert resolved(f"--config-file={name}")["training"]["epochs"] == 24


def test_a_file_may_extend_the_recipe_whose_name_it_has(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "finetune.yaml").write_text("extends: finetune\ntraining:\n  epochs: 2\n")
    training = resolved("--config-file", "finetune")["training"]
    assert (training["epochs"], training["optimizer"]) == (2, "adamw")


def test_later_files_and_then_arguments_win(tmp_path):
    (tmp_path / "mine.yaml").write_text("lr.lr: 3\ntraining:\n  epochs: 5\nlogging:\n  run_name: 007\nmodel:\n")
    files = ["--config-file", "rn50_16_epochs", "--config-file", tmp_path / "mine.yaml"]
    config = resolved("--training.epochs", "7", *files, "--training.global_batch_size=none", "--data.num_workers", "-1")
    assert (config["lr"]["lr"], config["training"]["epochs"], config["logging"]["run_name"]) == (3, 7, "007")
    assert (config["model"]["arch"], config["training"]["global_batch_size"]) == ("resnet50", None)


@pytest.mark.parametrize("name", ["-x", "[a]", "[a, b]", "a=b", "no"])
@pytest.mark.parametrize("flag", ["--logging.run_name", "--logging.run-name"])
def test_a_value_on_the_command_line_stays_as_typed(flag, name):
    assert resolved(flag, name)["logging"]["run_name"] == resolved(f"{flag}={name}")["logging"]["run_name"] == name


def test_the_dry_run_is_itself_a_config(tmp_path):
    printed = cli("train", "--dry-run", "--config-file", "finetune").out
    (tmp_path / "again.yaml").write_text(printed)
    assert cli("train", "--dry-run", "--config-file", tmp_path / "again.yaml").out == printed


@pytest.mark.parametrize(
    "content",
    [
        FFCV_STYLE.encode(),
        FFCV_STYLE.replace("\n", "\r\n").encode("utf-8-sig"),
        FFCV_STYLE.encode("utf-16"),
        FFCV_STYLE.encode("utf-16-le"),
        FFCV_STYLE.encode("utf-32"),
    ],
    ids=["plain", "bom-crlf", "utf-16", "utf-16-unmarked", "utf-32"],
)
def test_ffcv_files_run_unchanged_however_they_were_saved(content, tmp_path):
    (tmp_path / "theirs.yaml").write_bytes(content)
    result = cli("train", "--dry-run", "--config-file", tmp_path / "theirs.yaml")
    config = yaml.safe_load(result.out)
    assert (config["training"]["weight_decay"], config["lr"]["lr"], config["dist"]["world_size"]) == (5e-5, 1.7, 8)
    assert re.findall(r"line (\d+): (\S+) is ignored", result.err) == [("2", "data.gpu"), ("10", "training.bn_wd")]


@pytest.mark.parametrize(
    "content, expected",
    [
        (b"training:\n  epocs: 3\n", "line 2: there is no key training.epocs. Did you mean training.epochs?"),
        (b"trainig:\n  epochs: 3\n", "line 2: there is no key trainig.epochs. Did you mean training.epochs?"),
        (b"training:\nepochs: 3\n", "line 2: there is no key epochs. Did you mean training.epochs?"),
        (b"training:\n  epochs: 3\n  epochs: 4\n", "line 3: training.epochs is set already"),
        (b"training:\n  epochs: 2.5\n", "line 2: training.epochs is '2.5', but should be a valid integer"),
        (b"training:\n  epochs:\n", "line 2: training.epochs has no value"),
        (b"training:\n  epochs:3\n", "line 2: expected `key: value`"),
        (b"training:\n  epochs: 3\n    seed: 1\n", "line 3: this is not valid YAML"),
        (b"lr:\n  lr: 1,7\n", "line 2: lr.lr is '1,7', but should be a valid number"),
        (b"lr:\n  lr: 1 # caf\xe9\n", "line 2: the byte 0xe9 is not valid UTF-8"),
        (b"lr:\n  lr: \x00\n", "line 2: this is not valid YAML"),
        (b"lr:\n\tlr: 1\n", "line 2: YAML allows no tab or no-break space"),
        (b"lr:\n  lr:\t1\n", "line 2: YAML allows no tab or no-break space"),
        ("lr:\n\xa0\xa0lr: 1\n".encode(), "line 2: YAML allows no tab or no-break space"),
        (b"- 1\n", "line 1: expected `key: value`"),
        (b"# nothing\n", "sets nothing"),
        (b"extends: rn50_16_epoch\n", "The nearest recipe is rn50_16_epochs"),
        (b"extends: other.yaml\n", "extending itself"),
    ],
)
def test_a_bad_file_is_refused_by_name_and_line(content, expected, tmp_path):
    (tmp_path / "bad.yaml").write_bytes(content)
    (tmp_path / "other.yaml").write_text("extends: bad.yaml\n")
    message = refusal("--config-file", tmp_path / "bad.yaml")
    assert expected in message and "bad.yaml" in message


@pytest.mark.parametrize(
    "arguments, expected",
    [
        ("--training.lr=1", "Did you mean lr.lr?"),
        ("--training.optimizer=adam", "Did you mean adamw?"),
        ("--model.arch=resnet-50", "Did you mean resnet50?"),
        ("--model.arch=fcn_resnet50", "no classification model"),
        ("--lr.lr=nan", "lr.lr is 'nan', but should be a finite number"),
        ("--training.batch_size=0", "training.batch_size is '0', but should be greater than 0"),
        ("--training.compile=2", "should be 0, 1, true or false"),
        ("--training.compile", "--training.compile has no value"),
        ("--logging.run_name --lr.lr=1", "--logging.run_name has no value"),
        ("--dist.world_size=all", "should be a valid integer or 'auto'"),
        ("--resolution.max_res=64", "resolution.min_res=160 is above resolution.max_res=64"),
        ("--lr.warmup_epochs=1", "lr.lr_peak_epoch"),
        ("--training.eval_only=1", "--model.weights"),
        ("--model.pretrained=1 --model.weights=a.pt", "both name starting weights"),
        ("rn50_16_epochs", "follows --config-file"),
        ("--config rn50_16_epochs", "Did you mean --config-file?"),
        ("--config-file elsewhere/rn50_16_epochs.yaml", "neither a file nor a recipe"),
    ],
)
def test_a_bad_argument_is_refused(arguments, expected):
    assert expected in refusal(*arguments.split())


def test_the_reference_page_is_current():
    assert reference.PAGE.read_text() == reference.render(), "Run: python -m tests.training.reference"


@pytest.mark.parametrize("page", ["training", "fine-tuning", "clusters", "models", "recipes"])
def test_the_commands_and_configs_in_the_docs_are_valid(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs" / f"{page}.md").read_text().replace("\\\n", " ")
    for config in re.findall(r"```yaml\n(.*?)```", text, re.DOTALL):
        (tmp_path / "mine.yaml").write_text(config)
        resolved("--config-file", "mine.yaml")
    shell = "".join(re.findall(r"```bash\n(.*?)```", text, re.DOTALL))
    commands = re.findall(r"ffcv[-_]pipeline train (.*)", shell)
    assert commands
    for command in commands:
        resolved(*shlex.split(command, comments=True))
