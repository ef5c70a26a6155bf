"""Runs one example of docs/trainers.md, and prints its losses, its tokens and its peak as JSON.

usage: run_example.py HEADING BUDGET|eager [CHECKPOINT], in an empty folder
"""

import json
import os
import re
import sys
import warnings
from pathlib import Path

import cutline.torch
import datasets
import torch
import transformers

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
PAGE = Path(__file__).parents[2] / "docs/trainers.md"
SENTENCE = "The tide comes in at {0} and goes out again {0} hours later, says the keeper of the light. "


def text(number):
    return "".join(SENTENCE.format(number + i) for i in range(3 + number * 5 % 7))


def record_losses():
    """Every trainer ends in this call."""
    losses, backward = [], torch.Tensor.backward

    def recording(loss, *args, **kwargs):
        losses.append(loss.item())
        return backward(loss, *args, **kwargs)

    torch.Tensor.backward = recording
    return losses


def readers_names(budget, checkpoint, is_trl):
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32).train()
    tokenized = [tokenizer(text(number)) for number in range(32)]
    collator = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
    pairs = [{"prompt": text(i), "chosen": " It is high.", "rejected": " No" * (3 + i)} for i in range(8)]
    return {
        "cutline": cutline,
        "budget": budget,
        "checkpoint": checkpoint,
        "model": model,
        "tokenizer": tokenizer,
        "tokenized": tokenized,
        "held_out": tokenized[:4],
        "texts": datasets.Dataset.from_list([{"text": text(number)} for number in range(16)]),
        "preferences": datasets.Dataset.from_list(pairs),
        "loader": torch.utils.data.DataLoader(
            tokenized[:16], 4, collate_fn=lambda rows: dict(collator(rows))
        ),
        "optimizer": torch.optim.SGD(model.parameters(), lr=1e-2),
        "settings": {
            "output_dir": "output",
            # TRL computes in bf16, which eager does slowly on most CPUs.
            "max_steps": 2 if is_trl else 4,
            "per_device_train_batch_size": 1 if is_trl else 4,
            "per_device_eval_batch_size": 4,
            "learning_rate": 1e-4,
            "use_cpu": True,
            "disable_tqdm": True,
        },
    }


def train_by_hand(model, loader):
    optimizer = torch.optim.SGD([one for one in model.parameters() if one.requires_grad], lr=1e-2)
    for batch in loader:
        model(**batch).loss.backward()
        optimizer.step()
        optimizer.zero_grad()


def main(heading, budget, checkpoint=None):
    code = re.search(rf"### {re.escape(heading)}\n.*?```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]
    if budget == "eager":
        cutline.torch.prepare = lambda model, **_: model
    if "RANK" in os.environ:
        torch.distributed.init_process_group("gloo")
    torch.manual_seed(0)
    names, losses = readers_names(budget, checkpoint, "TRL" in heading), record_losses()
    with warnings.catch_warnings(record=True) as caught:
        exec(code, names)
        if not losses:
            train_by_hand(names["model"], names["loader"])
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) >> 10
    trainer = names.get("trainer")
    model = (trainer.model if trainer else names["model"]).eval()
    prompt = names["tokenizer"]("The tide comes in", return_tensors="pt")
    result = {
        "losses": losses,
        "evaluations": [one["eval_loss"] for one in trainer.state.log_history if "eval_loss" in one]
        if trainer
        else [],
        "tokens": model.generate(**prompt, max_new_tokens=12, do_sample=False)[0].tolist(),
        "peak_mib": peak,
        "graphs": torch._dynamo.utils.counters["stats"]["unique_graphs"],
        "warnings": [str(one.message) for one in caught if "utline" in one.filename + str(one.message)],
    }
    if os.environ.get("RANK", "0") == "0":
        print("\n" + json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
