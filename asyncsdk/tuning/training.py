"""Trains a LoRA adapter on tokens, with PEFT and Transformers' trainer. Importing it is slow."""

import math
import re
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import peft
import torch
import transformers

from asyncsdk.engines.args import EngineArgs
from asyncsdk.errors import EngineError
from asyncsdk.tuning.recipe import Recipe
from asyncsdk.tuning.tokens import Sample

_BATCH_ROWS = 4
_ROWS_TO_SEE = 3000  # Few rows get more epochs, and many get fewer.
_FEWEST_EPOCHS, _MOST_EPOCHS = 2, 5
_RATE_AT_WIDTH_1 = 0.02  # It falls with the root of the width: 8e-4 for 135M weights, 3e-4 for 8B.
_LONG_ROW_TOKENS = 512
_NO_LOSS = -100

OnStep = Callable[[int, int], None]
"""Is told the steps that are done, and their total."""


def train(recipe: Recipe, samples: Sequence[Sample], on_step: OnStep) -> dict[str, Any]:
    """Save the best epoch's adapter in the recipe's folder, and return facts about the training."""
    transformers.set_seed(recipe.seed)
    model = _with_new_adapter(_load(recipe.args), recipe.rank)
    learnt = [each for index, each in enumerate(samples) if index not in recipe.held_out]
    epochs = recipe.epochs or min(max(_ROWS_TO_SEE // len(learnt), _FEWEST_EPOCHS), _MOST_EPOCHS)
    width = model.get_input_embeddings().weight.shape[1]
    rate = recipe.learning_rate or _RATE_AT_WIDTH_1 / math.sqrt(width)
    longest = max(len(each.prompt) + len(each.answer) for each in samples)
    keeper = _BestEpoch(recipe, [samples[index] for index in sorted(recipe.held_out)], on_step)
    with tempfile.TemporaryDirectory(dir=recipe.folder) as unused:
        arguments = transformers.TrainingArguments(
            unused,
            num_train_epochs=epochs,
            learning_rate=rate,
            warmup_steps=0.05,
            per_device_train_batch_size=_BATCH_ROWS,
            train_sampling_strategy="group_by_length",  # There is then little padding.
            bf16=model.dtype == torch.bfloat16,
            gradient_checkpointing=torch.cuda.is_available() or longest > _LONG_ROW_TOKENS,
            seed=recipe.seed,
            save_strategy="no",
            disable_tqdm=True,
            dataloader_pin_memory=False,
            remove_unused_columns=False,
        )
        rows = [_as_row(each) for each in learnt]
        transformers.Trainer(model, arguments, _batch_of, rows, callbacks=[keeper]).train()
    if keeper.best_epoch is None:
        raise EngineError("The training diverged. Lower `learning_rate`.")
    return {
        "learning_rate": rate,
        "epochs": epochs,
        "best_epoch": keeper.best_epoch,
        "held_out_by_epoch": keeper.history,
    }


def _load(args: EngineArgs) -> Any:
    on_gpu = torch.cuda.is_available()
    in_16_bits = on_gpu and torch.cuda.is_bf16_supported(including_emulation=False)
    names = {"revision", "code_revision", "trust_remote_code"}
    hub_options = args.model_dump(include=names, exclude_none=True)
    # vLLM finds an adapter's layers by their names in the checkpoint's own class. For one that also
    # reads images, the automatic class may be its text part alone, with other names.
    own_class = transformers.AutoConfig.from_pretrained(args.model, **hub_options).architectures[0]
    loader = transformers.AutoModelForCausalLM
    if hasattr(transformers, own_class):
        loader, hub_options = getattr(transformers, own_class), {"revision": args.revision}
    model = loader.from_pretrained(
        args.model,
        dtype=torch.bfloat16 if in_16_bits else torch.float32,
        device_map="auto" if on_gpu else None,
        **hub_options,
    )
    if on_gpu and any(not parameter.is_cuda for parameter in model.parameters()):
        raise EngineError(
            "The model does not fit in the GPU's free memory. Close any client first."
        )
    return model


def _with_new_adapter(model: Any, rank: int) -> Any:
    """Adapt each linear layer of the decoder, and none of those that read images or sound."""
    decoder = set(model.get_decoder().modules())
    others = [name for name, module in model.named_modules() if module not in decoder]
    config = peft.LoraConfig(
        task_type="CAUSAL_LM",
        r=rank,
        lora_alpha=2 * rank,
        target_modules="all-linear",
        exclude_modules="|".join(map(re.escape, others)),
    )
    return peft.get_peft_model(model, config)


def _as_row(sample: Sample) -> dict[str, list[int]]:
    labels = [_NO_LOSS] * len(sample.prompt) + sample.answer
    return {"input_ids": sample.prompt + sample.answer, "labels": labels}


def _batch_of(rows: list[dict[str, list[int]]]) -> dict[str, Any]:
    """Padding comes last, where no token sees it. Logits are computed from the first answer on."""

    def padded(name: str, padding: int) -> Any:
        tensors = [torch.tensor(row[name]) for row in rows]
        return torch.nn.utils.rnn.pad_sequence(tensors, batch_first=True, padding_value=padding)

    start = min(row["labels"].count(_NO_LOSS) for row in rows) - 1
    labels = padded("labels", _NO_LOSS)[:, start:]
    inputs = {"input_ids": padded("input_ids", 0), "labels": labels}
    return inputs | {"logits_to_keep": labels.shape[1], "use_cache": False}


class _BestEpoch(transformers.TrainerCallback):  # type: ignore[misc]
    """Saves the adapter after each epoch that gets no more held-out tokens wrong than any before.

    The loss would be a poor judge: it rises as a model grows sure, while the answers still improve.
    """

    def __init__(self, recipe: Recipe, held_out: list[Sample], on_step: OnStep) -> None:
        self._recipe, self._held_out, self._on_step = recipe, held_out, on_step
        self._fewest_wrong = math.inf
        self.best_epoch: int | None = None
        self.history: list[dict[str, float]] = []

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._on_step(state.global_step, state.max_steps)

    def on_epoch_end(self, args: Any, state: Any, control: Any, *, model: Any, **_: Any) -> None:
        wrong, loss = 0, 0.0
        model.eval()  # The trainer turns this off again at its next step.
        with torch.no_grad():
            for sample in self._held_out:
                batch = _batch_of([_as_row(sample)])
                output = model(**transformers.BatchFeature(batch).to(model.device))
                likeliest = output.logits[0, :-1].argmax(-1).tolist()
                wrong += sum(x != y for x, y in zip(likeliest, sample.answer, strict=True))
                loss += output.loss.item() / len(self._held_out)
        self.history.append({"wrong_tokens": wrong, "loss": round(loss, 4)})
        if wrong <= self._fewest_wrong and math.isfinite(loss):
            self._fewest_wrong, self.best_epoch = wrong, len(self.history)
            model.save_pretrained(self._recipe.folder, save_embedding_layers=False)
