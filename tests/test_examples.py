"""Each example is type-checked and run. The pretrained ones get random weights here, and real ones in parity/."""

import gzip
import importlib
import json
import re
import sys
from pathlib import Path

import pytest
from test_distributed import launch

import typedtensor as tt
from scripts import demo
from typecheck import run

pytest.importorskip("sklearn")

EXAMPLES = sorted((Path(__file__).parents[1] / "examples").glob("*.py"))
KINGS = "4k3/8/8/8/8/8/P7/4K3"


def example(name):
    return importlib.import_module(f"examples.{name}")


@pytest.fixture
def output_of(monkeypatch, capsys):
    """Runs an example's command line on the array kernels, which need no compiling."""

    def main(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        with tt.use_kernels("numpy"):
            example(name).main()
        return capsys.readouterr().out

    return main


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """The folder that stands in for every repository on Hugging Face."""
    for name in ("gpt2", "resnet"):
        monkeypatch.setattr(example(name), "hf_hub_download", lambda _, file: str(tmp_path / file))
    return tmp_path


def percentage(output):
    return float(re.search(r"([\d.]+)%", output)[1])


def test_they_type_check_and_the_demos_bug_does_not(mypy_folder, tmp_path):
    pytest.importorskip("mypy")
    wrong = tmp_path.resolve() / "wrong_digits.py"
    wrong.write_bytes((demo.ROOT / demo.EXAMPLE).read_bytes().replace(demo.RIGHT.encode(), demo.WRONG.encode()))
    (((path, _), (message,)),) = run.reported([*EXAMPLES, wrong], mypy_folder).items()
    assert path == wrong
    assert demo.REJECTION in message


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.name)
def test_none_escapes_the_checker(path):
    assert re.findall(r"\bAny\b|\bcast\b|type: *ignore", path.read_text(encoding="utf-8")) == []


def test_digits(output_of):
    assert percentage(output_of("digits")) >= demo.LEAST_ACCURACY


def test_gaussian_process(output_of):
    output = output_of("gaussian_process")
    assert float(re.search(r"Noise of ([\d.]+\d)", output)[1]) == pytest.approx(0.2, abs=0.03)
    assert percentage(output) >= 85


@pytest.mark.slow
def test_fourier_operator(output_of):
    assert percentage(output_of("fourier_operator")) <= 3


def test_physics_informed(output_of):
    assert percentage(output_of("physics_informed", "--steps", 150)) <= 10


def test_clipped_training(output_of):
    assert percentage(output_of("clipped_training", "--epochs", 3)) >= 70


def test_graph_attention(output_of):
    assert percentage(output_of("graph_attention")) >= 80


def test_mixture_of_experts(output_of):
    assert percentage(output_of("mixture_of_experts")) >= 95


def test_a_mixture_is_the_blend_of_the_two_best_experts_that_have_a_seat():
    module = example("mixture_of_experts")
    mixture, x = module.Mixture(module.Config(headroom=1)), tt.randn((40, 32))
    taken, expected = [0] * 8, []
    for row in x:
        scores, blend = mixture.router(row), tt.zeros_like(row)
        best = sorted(range(8), key=scores.tolist().__getitem__, reverse=True)[:2]
        for expert, weight in zip(best, tt.stack([scores[at] for at in best]).softmax(), strict=True):
            taken[expert] += 1
            if taken[expert] <= 11:
                blend += weight * ((row @ mixture.up[expert]).gelu() @ mixture.down[expert])
        expected.append(blend)
    assert max(taken) > 11
    tt.testing.assert_close(mixture(x)[0], tt.stack(expected))


def test_data_parallel():
    briefly = "from examples import data_parallel; data_parallel.EPOCHS = 4; data_parallel.main()"
    job = launch("-c", briefly, TYPEDTENSOR_KERNELS="numpy", OMP_NUM_THREADS="1")
    assert job.returncode == 0, job.stderr
    assert job.stdout.startswith("Ranks: 2.")
    assert percentage(job.stdout) >= 90


def test_mnist(output_of, tmp_path):
    assert percentage(output_of("mnist", "--epochs", 1, "--plot", tmp_path / "run.png")) >= 85
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")


def test_gpt2_generates_what_it_would_without_its_cache(output_of, hub):
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = list("abcdefghijk")
    tokenizer = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "a"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(hub / "tokenizer.json"))
    config = {"vocab_size": len(words), "n_positions": 8, "n_embd": 6, "n_head": 2, "n_layer": 2}
    (hub / "config.json").write_text(json.dumps(config))
    model = example("gpt2").GPT2(*config.values())
    model.set_weights({name: tt.randn(value.shape) for name, value in model.get_weights().items()})
    published = {name: value.transpose(0, -1) if ".c_" in name else value for name, value in model.state_dict().items()}
    tt.save(published, hub / "model.safetensors")

    tokens = [1, 2]
    for _ in range(6):
        tokens.append(model.evaluate(tt.tensor([tokens]), model.new_caches(1))[0, -1].argmax(0).item())
    assert output_of("gpt2", "b c", "--tokens", 6, "--temperature", 0).split() == [words[each] for each in tokens]
    with pytest.raises(SystemExit):
        output_of("gpt2", "b c", "--tokens", 7)


def test_resnet(output_of, hub):
    from PIL import Image

    with tt.use_kernels("numpy"):
        layout = example("resnet").ResNet18().state_dict()
        state = {name: tt.zeros_like(value) for name, value in layout.items()}
    state["fc.bias"] = (tt.arange(1000) == 7).astype(tt.f32) * 30
    tt.save(state, hub / "model.safetensors")
    (hub / "config.json").write_text(json.dumps({"id2label": {label: f"class {label}" for label in range(1000)}}))
    Image.new("LA", (30, 20)).save(hub / "grey.png")
    assert output_of("resnet", hub / "grey.png").startswith("100.0%  class 7\n")


@pytest.mark.slow
def test_resnet_fine_tunes_and_resumes_as_if_never_stopped(output_of, hub, monkeypatch):
    from PIL import Image

    resnet, read_image = example("resnet"), example("resnet").read_image
    monkeypatch.setattr(resnet, "read_image", lambda path: read_image(path)[:, ::4, ::4])
    with tt.use_kernels("numpy"):
        tt.seed(0)
        tt.save(resnet.ResNet18().state_dict(), hub / "model.safetensors")
    for colour in ("blue", "red"):
        (hub / "images" / colour).mkdir(parents=True)
        (hub / "images" / colour / "._resource.png").write_text("no image")
        for suffix in ("png", "JPG"):
            Image.new("RGB", (30, 20), colour).save(hub / "images" / colour / f"picture.{suffix}")

    def fine_tune(name):
        flags = "--epochs", 2, "--groups", "--bf16", "--recompute"
        return output_of("resnet", "--fine-tune", hub / "images", "--checkpoint", hub / name, *flags)

    first, second = map(float, re.findall(r"loss (\S+)", fine_tune("whole")))
    assert second < first / 2
    save = tt.save
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(tt, "save", lambda *arguments: (save(*arguments), sys.exit()))
        fine_tune("stopped")
    assert fine_tune("stopped") == f"Resuming after epoch 1\nEpoch 2: loss {second:.4f}\n"
    assert (hub / "stopped").read_bytes() == (hub / "whole").read_bytes()
    listed = output_of("resnet", hub / "images/red/picture.png", "--checkpoint", hub / "whole")
    assert sorted(line.split()[1] for line in listed.splitlines()) == ["blue", "red"]


def test_nnue_beats_a_constant_on_the_sample(output_of, tmp_path):
    output = output_of("nnue", "--epochs", 3, "--batch", 256, "--blend", 0.1, "--save", tmp_path / "net")
    loss, constant = map(float, re.findall(r"0\.\d+", output))
    assert loss < constant / 2
    assert tt.load(tmp_path / "net")["perspective.weight"].shape == (768, 128)


def test_nnue_sees_a_position_from_the_movers_side():
    white, black = (example("nnue").parse(f"{KINGS} {side} - - 0 1 | 120 | 1.0") for side in "wb")
    white_view, black_view = [320 + 4, 8, 384 + 320 + 60], [384 + 320 + 60, 384 + 48, 320 + 4]
    assert white == (white_view + [-1] * 29, black_view + [-1] * 29, 120, 1)
    assert black == (white.opponent, white.mover, -120, 0)


@pytest.mark.parametrize("name", ["positions.txt", "positions.gz"])
def test_nnue_reads_files_as_people_save_them(tmp_path, name):
    content = f"\ufeff# Notes\r\n{KINGS} w | -35 | 0.5 |\r\n | | \r\n\r\n {KINGS} w|\u221235|1/2-1/2".encode()
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    assert [each[2:] for each in example("nnue").read(tmp_path / name)] == [(-35, 0.5)] * 2


def test_nnue_skips_headings_and_comments_but_no_damaged_position(tmp_path):
    path, line = tmp_path / "positions.txt", f"{KINGS} w | 7 | 1"
    path.write_text(f"Games of 1/2/2024\nFEN | Score (cp) | Result (W/D/L)\n\t # a | b\n{line}  # won\n  #{line}\n")
    assert [each[2:] for each in example("nnue").read(path)] == [(7, 1)]
    for text, number in [(f"{line}\nfen | score | result", 2), (f"x | 7 | 1\n{line}", 1), (f"{KINGS},7,1\n{line}", 1)]:
        path.write_text(text)
        with pytest.raises(ValueError, match=f"line {number}: "):
            example("nnue").read(path)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"{KINGS} w | 0", "FEN | centipawns | result, got 2"),
        (f"{KINGS} | 0 | 1", "a board and then w or b"),
        (f"{KINGS}P w | 0 | 1", "rank 1 has 9 squares"),
        (f"{KINGS.lower()} w | 0 | 1", "one K, one k"),
        (f"{KINGS} w | nan | 1", "the score must be"),
        (f"{KINGS} w | 1.234 | 1", "the score must be a whole number of centipawns"),
        (f"{KINGS} w | 0 | -1", "the result must be"),
    ],
)
def test_nnue_reports_a_bad_line_by_its_number(tmp_path, line, cause):
    (tmp_path / "bad.txt").write_text(f"{KINGS} w | 0 | 1\n\n{line}\n")
    with pytest.raises(ValueError, match=rf"bad\.txt, line 3: .*{re.escape(cause)}"):
        example("nnue").read(tmp_path / "bad.txt")
